"""Pool processes that start as a fresh interpreter, as on macOS, and so inherit nothing from their worker."""

import sys
from typing import Any

from steadybeat.tasks.compat import billiard, pools
from steadybeat.tasks.sentry import client

STANDALONE_APP = "steadybeat.celery"
START_SECONDS = 60
"""A spawned process imports the whole project. By default, Celery would kill it, and each replacement, after 4 s."""


def prepare_worker(worker: Any) -> None:
    """In the main process, before the pool starts."""
    if pools.pool_forks(worker):
        return
    pools.announce_spawning()
    conf = worker.app.conf
    conf.worker_proc_alive_timeout = max(conf.worker_proc_alive_timeout, START_SECONDS)
    # A spawned process gets a pickled copy of the app, without the transports and logging that its module sets up.
    if worker.app is getattr(sys.modules.get(STANDALONE_APP), "app", None):
        conf.include = (STANDALONE_APP, *conf.include)
        billiard.keep_spawned_processes_from_logging()


def complete_process(app: Any) -> None:
    """In a spawned process, once it has loaded users' modules."""
    client.start(in_worker=True)
    # Celery built the tracers before Sentry was set up, before some tasks existed, and before tasks were wrapped.
    pools.rebuild_task_tracers(app)
    # The fixup closes Django's connections around each task.
    pools.install_django_fixup(app)
