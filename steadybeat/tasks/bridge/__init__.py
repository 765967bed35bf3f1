"""The bridge to django-celery-beat and `beat_schedule`."""
