"""Jobs declared in Python: `Scheduler` and its tasks."""
