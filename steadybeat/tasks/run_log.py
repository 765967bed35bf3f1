"""One line in the process's log for each run that ends."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from django.db.transaction import on_commit

from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Run, Status

logger = logging.getLogger("steadybeat.runs")

LINES_AT_ONCE = 5


def on_run_finished(job: Job, run: Run, **_: Any) -> None:
    """Logs the run once its transaction has committed."""
    level = logging.WARNING if run.status in (*FAILURES, Status.MISSED) else logging.INFO
    if logger.isEnabledFor(level):
        on_commit(partial(_log, level, job.name, run), using=database.alias())


def log_successes(succeeded: Sequence[tuple[Job, Run]]) -> None:
    """For runs that were recorded together. A line for each of many would take longer than short runs do."""
    if not logger.isEnabledFor(logging.INFO):
        return
    if len(succeeded) <= LINES_AT_ONCE or logger.isEnabledFor(logging.DEBUG):
        for job, run in succeeded:
            _log(logging.INFO, job.name, run)
        return
    for name, count in Counter(job.name for job, _ in succeeded).items():
        logger.info("%s: %d runs succeeded", name, count, extra={"job": name, "status": str(Status.SUCCEEDED)})


def _log(level: int, job: str, run: Run) -> None:
    text = f"{job} {run.status}"
    if run.started_at and run.finished_at:
        text += f" in {(run.finished_at - run.started_at).total_seconds():.2f}s"
    if run.attempt > 1 or run.retried:
        text += f" (attempt {run.attempt}{', will retry' if run.retried else ''})"
    if run.reason:
        text += f": {run.reason}"
    logger.log(level, "%s", text, extra={"job": job, "run_id": str(run.id), "status": str(run.status)})
