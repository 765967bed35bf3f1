"""Gives the standalone app's beat and workers their log. A host project never imports this, and keeps its own."""

import logging
import sys
import warnings
from functools import partial
from typing import Any

from celery import current_task, signals
from celery.exceptions import SecurityWarning, WorkerLostError
from celery.utils.log import get_multiprocessing_logger

from steadybeat.config import logs
from steadybeat.executors.ownership import active_run
from steadybeat.tasks.compat import celery
from steadybeat.tasks.execution.printing import PrintLog

logger = logging.getLogger(__name__)


def install() -> None:
    """Called by `steadybeat.celery`, before Django is set up."""
    signals.setup_logging.connect(_configure)
    signals.celeryd_init.connect(_allow_root)
    signals.worker_process_init.connect(_log_what_bodies_print)
    signals.worker_ready.connect(_announce_worker)
    signals.worker_shutdown.connect(_announce_stop)
    signals.beat_init.connect(_announce_beat)


def _configure(loglevel: int, logfile: str | None, **_: Any) -> None:
    logs.configure(active_run, loglevel, logfile)
    outcomes = logging.getLogger("celery.app.trace")
    outcomes.setLevel(max(logging.INFO, logs.console_level(loglevel)))
    logging.getLogger("steadybeat.runs").setLevel(logs.console_level(loglevel))
    outcomes.addFilter(_adds_to_the_run_line)
    logging.getLogger("celery.worker.request").addFilter(_drop_the_pools_traceback)
    pool: Any = get_multiprocessing_logger()
    pool.setLevel(logging.ERROR)
    pool.propagate = True


def _adds_to_the_run_line(record: logging.LogRecord) -> bool:
    from steadybeat.tasks.plain import identity  # It needs the models, which load after this module.

    task: Any = current_task
    if record.levelno > logging.INFO or not task:
        return True
    return not (task.name.startswith("steadybeat.") or identity.is_recorded(task.request))


def _drop_the_pools_traceback(record: logging.LogRecord) -> bool:
    """It shows where the pool noticed that a process had died, and nothing of why."""
    if record.exc_info and record.exc_info[0] is WorkerLostError:
        record.exc_info = None
    return True


def _allow_root(**_: Any) -> None:
    # Root is usual in a container. Celery still refuses it together with pickle.
    warnings.filterwarnings("ignore", category=SecurityWarning)


def _log_what_bodies_print(**_: Any) -> None:
    sys.stdout = sys.stderr = PrintLog(partial(logging.getLogger("celery.redirected").info, "%s"))


def _announce_worker(sender: Any, **_: Any) -> None:
    # Celery would write its own notice past the log, between lines of JSON.
    celery.stop_without_a_notice(sender.controller)
    if "prefork" not in type(sender.pool).__module__:
        _log_what_bodies_print()
    queues = sorted(sender.app.amqp.queues.consume_from)
    logger.info(
        "Worker %s is ready for %d runs at once from: %s",
        sender.hostname,
        sender.controller.concurrency,
        ", ".join(queues),
    )


def _announce_stop(sender: Any, **_: Any) -> None:
    logger.info("Worker %s has stopped.", sender.hostname)


def _announce_beat(sender: Any, **_: Any) -> None:
    sender.scheduler  # noqa: B018 - reading it sets it up
    logger.info("Beat is ready.")
