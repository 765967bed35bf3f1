"""Loaded by the processes under test: settings that Celery would show, and exchanges that no other test shares."""

import os

from celery import current_app

_queue = os.environ["STEADYBEAT_QUEUE"]
current_app.conf.update(
    control_exchange=_queue,
    event_exchange=f"{_queue}.events",
    CELERY_BROKER_URL="amqp://app:hunter2@broker//",
    SENTRY_DSN="https://hunter2@sentry.example.com/1",
    STEADYBEAT_ALERT_URLS="slack://hunter2/b/c",
)
