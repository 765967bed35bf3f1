from celery import Celery

app = Celery("host")
app.config_from_object("django.conf:settings", namespace="CELERY")
