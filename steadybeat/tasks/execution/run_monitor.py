"""Two background threads in each process that executes runs.

One flushes the runs' logs and polls the ledger for stop requests. The other interrupts a body at its deadline. They are
separate so that a timeout still fires while the database hangs. A short run ends before either touches it.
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

FLUSH_SECONDS = 0.25
DEADLINE_CHECK_SECONDS = 0.1
INTERRUPT_AGAIN_SECONDS = 1
KILL_AFTER_SECONDS = 3


@contextmanager
def monitoring(active: ActiveRun) -> Iterator[None]:
    """Have this process's monitor threads watch the run for the length of the block."""
    runs = _monitor_of(os.getpid()).runs
    runs.add(active)
    try:
        yield
    finally:
        runs.discard(active)


class _RunMonitor:
    def __init__(self) -> None:
        self.runs: set[ActiveRun] = set()
        for loop in (self._flush_logs, self._watch_deadlines):
            threading.Thread(target=loop, name=f"steadybeat{loop.__name__}", daemon=True).start()

    def _flush_logs(self) -> None:
        errors = ThrottledErrorLog("Writing notes")
        while True:
            time.sleep(FLUSH_SECONDS)
            for active in list(self.runs):
                if time.monotonic() - active.began >= FLUSH_SECONDS / 2:
                    try:
                        with database.own_connection():
                            active.flush_and_poll()
                    except Exception as error:
                        errors.log(error)

    def _watch_deadlines(self) -> None:
        while True:
            time.sleep(DEADLINE_CHECK_SECONDS)
            for active in list(self.runs):
                if active.is_interruptible and time.monotonic() >= active.stop_at:
                    self._stop(active)

    def _stop(self, active: ActiveRun) -> None:
        ignored_for = time.monotonic() - (active.interrupted_at or time.monotonic())
        if pool_process.is_current_process() and ignored_for >= KILL_AFTER_SECONDS:
            _kill_this_process(active)
        active.stop_at = time.monotonic() + INTERRUPT_AGAIN_SECONDS
        active.interrupt()


def _kill_this_process(active: ActiveRun) -> None:
    """For a body that ignores interrupts. The main process records the outcome and starts a new pool process."""
    try:
        active.needs_process_exit = True
        claim = active.claim
        outcome = active.outcome_with_current_stack()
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
