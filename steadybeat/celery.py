"""The standalone Celery app: `celery -A steadybeat beat`, `worker` or `flower`."""

import gc
import os
import sys
from typing import Any

from celery import Celery, signals
from kombu.transport import TRANSPORT_ALIASES

from steadybeat.config import broker, servers, text_option
from steadybeat.tasks import standalone_log
from steadybeat.tasks.broker import transports
from steadybeat.tasks.compat import celery, flower

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "steadybeat.config.settings")
TRANSPORT_ALIASES[servers.EMBEDDED_BROKER_SCHEME] = "steadybeat.tasks.broker.file_transport:Transport"
transports.install()
standalone_log.install()

_broker = broker.configured()
_import_path = sys.path[:]
app = Celery("steadybeat", broker=_broker.url, backend="steadybeat.tasks.results:LedgerBackend")
# Celery puts the current folder first on sys.path, where a user's redis.py or email.py would shadow the real module.
sys.path[:] = _import_path

celery.make_control_queues_exclusive(app)
# Task events cost a message each, so they stay off until Flower asks for them.
app.conf.update(
    beat_scheduler="steadybeat.tasks.beat:LedgerScheduler",
    task_default_queue=text_option("QUEUE", "steadybeat"),
    accept_content=["json"],
    worker_prefetch_multiplier=1,
    # Capped, because each process holds a database connection and a container sees all the cores of its host.
    worker_concurrency=min(max(4, os.cpu_count() or 1), 16),
    worker_lost_wait=1,
    worker_proc_alive_timeout=30,
    # Unlike broker_url, these are not overridden by a CELERY_BROKER_URL that is meant for another project.
    broker_read_url=_broker.url,
    broker_write_url=_broker.url,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={"confirm_publish": True, **_broker.transport_options},
)


def _steadybeat_flower_context(info_name: str, args: list[str], **_: Any) -> Any:
    from steadybeat.cli import main

    return main.make_context("steadybeat", ["flower", *args])


# Flower's own command listens on every interface without a login. Celery selects that command before it loads this app,
# so it has to be patched in place.
flower.replace_command(_steadybeat_flower_context)


def _freeze_garbage_collector(**_: object) -> None:
    # A full collection would scan every imported module, and delay a run by tens of milliseconds.
    gc.freeze()


signals.worker_process_init.connect(_freeze_garbage_collector)
signals.worker_ready.connect(_freeze_garbage_collector)
