"""The database of jobs and runs, and every change to their state."""
