"""Executes a run in a worker's pool process, and records the outcome. Start at `executor_run`."""
