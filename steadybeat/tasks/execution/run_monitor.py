"""Two threads in each process that executes runs: one writes their notes, the other stops them in time.

They are apart so that a timeout holds while the database does not answer. A short run costs them nothing.
"""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from steadybeat.ledger.db import database
from steadybeat.ledger.runs import finishing, parts
from steadybeat.tasks.execution import subprocesses
from steadybeat.tasks.execution.active_run import ActiveRun
from steadybeat.tasks.execution.isolation import pool_process, process_table
from steadybeat.tasks.upkeep import ThrottledErrorLog

NEWS_SECONDS = 0.25
WATCH_SECONDS = 0.1
INTERRUPT_AGAIN_SECONDS = 1
KILL_AFTER_SECONDS = 3


@contextmanager
def monitoring(active: ActiveRun) -> Iterator[None]:
    attended = _monitor_of(os.getpid()).attended
    attended.add(active)
    try:
        yield
    finally:
        attended.discard(active)


class _RunMonitor:
    def __init__(self) -> None:
        self.attended: set[ActiveRun] = set()
        for loop in (self._carry_news, self._watch_deadlines):
            threading.Thread(target=loop, name=f"steadybeat{loop.__name__}", daemon=True).start()

    def _carry_news(self) -> None:
        complaints = ThrottledErrorLog("Writing notes")
        while True:
            time.sleep(NEWS_SECONDS)
            for active in list(self.attended):
                if time.monotonic() - active.began >= NEWS_SECONDS / 2:
                    try:
                        with database.own_connection():
                            active.flush_and_poll()
                    except Exception as error:
                        complaints.log(error)

    def _watch_deadlines(self) -> None:
        while True:
            time.sleep(WATCH_SECONDS)
            for active in list(self.attended):
                if active.is_interruptible and time.monotonic() >= active.stop_at:
                    self._stop(active)

    def _stop(self, active: ActiveRun) -> None:
        ignored_for = time.monotonic() - (active.interrupted_at or time.monotonic())
        if pool_process.is_this_one() and ignored_for >= KILL_AFTER_SECONDS:
            _kill_this_process(active)
        active.stop_at = time.monotonic() + INTERRUPT_AGAIN_SECONDS
        active.interrupt()


def _kill_this_process(active: ActiveRun) -> None:
    """The worker's main process records the outcome, and starts another."""
    try:
        active.outlives_its_body = True
        claim, outcome = active.claim, active.outcome_where_it_stands()
        lines, progress = active.close()
        if claim.part:
            process_table.defer_report(partial(parts.report_part, claim, outcome, lines, {}, None))
        else:
            process_table.defer_report(partial(finishing.report_outcome, claim.run, outcome, lines, progress))
        subprocesses.kill_descendants(os.getpid(), timeout=0)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


@cache
def _monitor_of(pid: int) -> _RunMonitor:
    return _RunMonitor()
