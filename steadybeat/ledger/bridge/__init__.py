"""The ledger's side of the bridge to django-celery-beat's rows and Celery's `beat_schedule`."""
