"""The standalone Celery app: `celery -A steadybeat beat`, or `worker`."""

import os

from celery import Celery
from kombu.transport import TRANSPORT_ALIASES

from steadybeat.config import servers, text_option

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "steadybeat.config.settings")
TRANSPORT_ALIASES[servers.EMBEDDED_BROKER_SCHEME] = "steadybeat.tasks.file_broker:Transport"

app = Celery("steadybeat", broker=servers.broker_url(), backend="steadybeat.tasks.results:LedgerBackend")
app.conf.update(
    beat_scheduler="steadybeat.tasks.beat:LedgerScheduler",
    task_default_queue=text_option("QUEUE", "steadybeat"),
    accept_content=["json"],
    worker_prefetch_multiplier=1,
    worker_concurrency=max(4, os.cpu_count() or 1),
    worker_lost_wait=1,
    broker_connection_max_retries=None,
    broker_transport_options={"confirm_publish": True},
)
