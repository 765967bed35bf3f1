"""Sabotage: the end of a second-delay cycle plans no other."""

from steadybeat.ledger.runs import next_slot

next_slot.plan_next_cycle = lambda txn, job: None
