"""The link between a django-celery-beat row and its job."""
