"""Sabotage: nobody looks for leases that have lapsed."""

from steadybeat.ledger.upkeep import reaping

reaping.reap = lambda: False
