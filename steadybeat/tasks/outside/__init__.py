"""What every process does for outside jobs."""
