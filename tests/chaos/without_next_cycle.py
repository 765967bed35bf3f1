"""Sabotage: the end of a second-delay cycle plans no other."""

from steadybeat.ledger import planning

planning.plan_next_cycle = lambda txn, job: None
