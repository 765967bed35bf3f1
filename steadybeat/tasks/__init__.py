"""All that touches Celery. This file stays empty of code: a host's `autodiscover_tasks()` imports it."""
