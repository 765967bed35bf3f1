"""Sets up logging for the standalone app's beat and workers. A host project keeps its own logging."""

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
from steadybeat.executors.runtime.printing import PrintLog
from steadybeat.tasks.compat import celery

logger = logging.getLogger(__name__)


def install() -> None:
    """Called by `steadybeat.celery`, before Django is set up."""
    signals.setup_logging.connect(_configure)
    signals.celeryd_init.connect(_allow_root)
    signals.worker_process_init.connect(_redirect_prints)
    signals.worker_ready.connect(_announce_worker)
    signals.worker_shutdown.connect(_announce_stop)
    signals.beat_init.connect(_announce_beat)


def _configure(loglevel: int, logfile: str | None, **_: Any) -> None:
    logs.configure(active_run, loglevel, logfile)
    outcomes = logging.getLogger("celery.app.trace")
    outcomes.setLevel(max(logging.INFO, logs.console_level(loglevel)))
    logging.getLogger("steadybeat.runs").setLevel(logs.console_level(loglevel))
    outcomes.addFilter(_is_not_redundant)
    logging.getLogger("celery.worker.request").addFilter(_drop_pool_traceback)
    pool: Any = get_multiprocessing_logger()
    pool.setLevel(logging.ERROR)
    pool.propagate = True


def _is_not_redundant(record: logging.LogRecord) -> bool:
    """Drops Celery's info lines about a run's task, since `run_log` already logs a line for each run."""
    from steadybeat.tasks.plain import identity  # It needs the models, which load after this module.

    task: Any = current_task
    if record.levelno > logging.INFO or not task:
        return True
    return not (task.name.startswith("steadybeat.") or identity.is_recorded(task.request))


def _drop_pool_traceback(record: logging.LogRecord) -> bool:
    """That traceback shows only where the pool noticed the dead process, not why the process died."""
    if record.exc_info and record.exc_info[0] is WorkerLostError:
        record.exc_info = None
    return True


def _allow_root(**_: Any) -> None:
    # Running as root is usual in a container. Celery still refuses root if pickle is accepted.
    warnings.filterwarnings("ignore", category=SecurityWarning)


def _redirect_prints(**_: Any) -> None:
    redirected = logging.getLogger("celery.redirected")
    sys.stdout = PrintLog(partial(redirected.info, "%s"))
    sys.stderr = PrintLog(partial(redirected.warning, "%s"), logging.WARNING)


def _announce_worker(sender: Any, **_: Any) -> None:
    # Celery would print its shutdown notice straight to stdout, between the log's lines of JSON.
    celery.silence_shutdown_notice(sender.controller)
    if "prefork" not in type(sender.pool).__module__:
        _redirect_prints()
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
