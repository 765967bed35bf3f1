"""The project's own Celery app. Nothing in it is particular to Steadybeat."""

import os

from celery import Celery
from celery.schedules import crontab

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


@app.on_after_finalize.connect
def add_monthly_invoice(sender, **_):
    first_of_month = crontab(minute=0, hour=6, day_of_month=1)
    sender.add_periodic_task(first_of_month, sender.signature("billing.tasks.invoice", ["monthly"]), name="monthly")
