"""Gives each slot of a schedule a run or a record: when it is due, at start-up, in a pause, or in a backfill."""
