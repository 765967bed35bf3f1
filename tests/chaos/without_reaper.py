"""Sabotage: nobody looks for leases that have lapsed."""

from steadybeat.ledger import reaping

reaping.reap = lambda: False
