"""`steadybeat exec`. It runs on machines that have no settings or database, so it imports neither Django nor Celery."""
