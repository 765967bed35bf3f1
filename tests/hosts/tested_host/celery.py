from celery import Celery

app = Celery("tested_host")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
