"""Plain Celery tasks: how they are sent, and how their attempts are recorded."""
