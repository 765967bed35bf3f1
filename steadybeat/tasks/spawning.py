"""Pool processes that start as a fresh interpreter, as on macOS, and so inherit nothing from their worker."""

import os
import sys
from typing import Any

import billiard
from celery.app import trace
from celery.fixups.django import DjangoFixup

from steadybeat.tasks import sentry_client

STANDALONE_APP = "steadybeat.celery"
START_SECONDS = 60
"""Such a process imports the whole project. Celery would kill it after 4 s, and each of its successors too."""


def prepare_worker(worker: Any) -> None:
    """In the main process, before the pool starts."""
    if getattr(worker, "pool_start_method", "fork") == billiard.get_start_method() == "fork":
        return
    conf = worker.app.conf
    conf.worker_proc_alive_timeout = max(conf.worker_proc_alive_timeout, START_SECONDS)
    # The process gets a copy of the app, without the transport and the log that its module sets up.
    if worker.app is getattr(sys.modules.get(STANDALONE_APP), "app", None):
        conf.include = (STANDALONE_APP, *conf.include)
        os.environ.pop("_MP_FORK_LOGLEVEL_", None)  # It has billiard write past that log.


def complete_process(app: Any, hostname: str) -> None:
    """In a spawned process, once it has loaded users' modules."""
    sentry_client.start(in_worker=True)
    # Celery built these before Sentry was set up, before some tasks existed and before any claimed its run.
    for name, task in app.tasks.items():
        task.__trace__ = trace.build_tracer(name, task, app.loader, hostname, app=app)
    # It closes Django's connections around each task.
    for fixup in app._fixups:
        if isinstance(fixup, DjangoFixup):
            fixup.worker_fixup.install()
