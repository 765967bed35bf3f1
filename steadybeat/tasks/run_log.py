"""One line in the process's log for each run that ends."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

from django.db.transaction import on_commit

from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Run, Status
from steadybeat.ledger.runs.claiming import Claim

logger = logging.getLogger("steadybeat.runs")

LINES_IN_A_PERIOD = 10
PERIOD_SECONDS = 0.25


def on_run_finished(job: Job, run: Run, **_: Any) -> None:
    """Logs the run once its transaction has committed."""
    level = logging.WARNING if run.status in (*FAILURES, Status.MISSED) else logging.INFO
    if logger.isEnabledFor(level):
        on_commit(partial(_log, level, job.label, run, run.status, run.finished_at), using=database.alias())


class SuccessLog:
    """Logs the successes of enqueued runs. Those of a burst share a line, which takes as long as a short run does."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lines_left = 0
        self._period_ends = 0.0

    def add(self, succeeded: Sequence[tuple[list[Claim], datetime]]) -> None:
        if not logger.isEnabledFor(logging.INFO):
            return
        if (now := time.monotonic()) >= self._period_ends:
            self.flush()
            self._period_ends = now + PERIOD_SECONDS
            self._lines_left = LINES_IN_A_PERIOD
        for claims, at in succeeded:
            shown = claims if logger.isEnabledFor(logging.DEBUG) else claims[: max(0, self._lines_left)]
            self._lines_left -= len(shown)
            for claim in shown:
                _log(logging.INFO, claim.job.name, claim.run, Status.SUCCEEDED, at)
            self._counts.update([claim.job.name for claim in claims[len(shown) :]])

    def flush(self) -> None:
        for name, count in self._counts.items():
            logger.info("%s: %d more succeeded", name, count, extra={"job": name, "status": str(Status.SUCCEEDED)})
        self._counts.clear()


def _log(level: int, job: str, run: Run, status: str, finished_at: datetime | None) -> None:
    text = f"{job} {status}"
    if run.started_at and finished_at:
        text += f" in {(finished_at - run.started_at).total_seconds():.2f}s"
    if run.attempt > 1 or run.retried:
        text += f" (attempt {run.attempt}{', will retry' if run.retried else ''})"
    if run.reason:
        text += f": {run.reason}"
    logger.log(level, "%s", text, extra={"job": job, "run_id": str(run.id), "status": str(status)})
