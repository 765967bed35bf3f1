"""The job model, its validation, and job files."""
