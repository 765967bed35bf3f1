"""Stops a group's runs at their deadlines, each by the mildest means that works.

1. Its task is cancelled, again each second.
2. If it blocks the loop, a signal raises `Interrupted` in it. The others get back the time that they have lost.
3. If it goes on awaiting, it is abandoned.
4. If it goes on blocking, or a thread of its own does not end, the process is killed. The others are then lost.
"""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from steadybeat.executors import ownership
from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.executors.runtime.runner import NewParts
from steadybeat.ledger.runs import finishing, leases, logs
from steadybeat.tasks.execution import run_monitor
from steadybeat.tasks.execution.active_run import INTERRUPT_SIGNAL
from steadybeat.tasks.execution.isolation import leftovers, pool_process, process_table
from steadybeat.tasks.execution.isolation.process_table import Report
from steadybeat.tasks.execution.run_monitor import INTERRUPT_AGAIN_SECONDS, KILL_AFTER_SECONDS
from steadybeat.tasks.execution.shared_loop.event_loop import SharedLoop
from steadybeat.tasks.execution.shared_loop.exchanging import BLOCKED_SECONDS
from steadybeat.tasks.execution.shared_loop.shared_run import SharedRun

# Shares of `leases.time_to_stop`, after which the worker's main process would kill this one.
MAX_EXTENSION = 0.5
WAIT_FOR_OTHERS = 0.8


class Deadlines:
    def __init__(self, loop: SharedLoop, abandon: Callable[[SharedRun], None]) -> None:
        self.loop_seen_at = time.monotonic()
        self.is_process_doomed = False
        """A stopped run's thread goes on, so the process will be killed unless that ends."""
        self._loop = loop
        self._abandon = abandon
        self._checked_at = time.monotonic()
        self._last_task: object = None
        self._signal_at = 0.0
        signal.signal(INTERRUPT_SIGNAL, _interrupt_current_run)

    def check(self, runs: Collection[SharedRun]) -> None:
        """Called from the monitor's thread."""
        now = time.monotonic()
        is_blocked = now - self.loop_seen_at > BLOCKED_SECONDS
        task = asyncio.current_task(self._loop)
        holder = self._loop.owners.get(task) if task else None
        # From the first check that finds it there, or its neighbours would time out along with it.
        if holder and self.loop_seen_at < self._checked_at:
            _extend([run for run in runs if run is not holder], now - self._checked_at)
        blocker = holder if is_blocked and task is self._last_task else None
        self._last_task = task
        self._checked_at = now
        for run in runs:
            if run.is_interruptible and now >= run.stop_at:
                self._stop(run, now)
        if is_blocked and now >= self._signal_at and any(run.interrupted_at for run in runs):
            self._signal_at = now + BLOCKED_SECONDS
            signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT_SIGNAL)
        if pool_process.is_current_process():
            self._kill_if_necessary(runs, blocker, now)

    def _stop(self, run: SharedRun, now: float) -> None:
        run.stop_at = now + INTERRUPT_AGAIN_SECONDS
        if run.interrupted_at and now - run.interrupted_at >= KILL_AFTER_SECONDS:
            self._loop.call_soon_threadsafe(self._abandon, run)
        else:
            run.interrupt()

    def _kill_if_necessary(self, runs: Collection[SharedRun], blocker: SharedRun | None, now: float) -> None:
        if blocker and blocker.interrupted_at and now - blocker.interrupted_at >= KILL_AFTER_SECONDS:
            run_monitor.kill_this_process(partial(_last_reports, runs, blocker, blocker.outcome_with_current_stack))
        waits = {run: now - since for run in runs if (since := run.waits_for_threads_since)}
        longest = max(waits.values(), default=0)
        self.is_process_doomed = longest >= leftovers.UNWIND_SECONDS
        is_time = len(waits) == len(runs) or longest >= WAIT_FOR_OTHERS * leases.time_to_stop().total_seconds()
        if self.is_process_doomed and is_time:
            run_monitor.kill_this_process(partial(_last_reports, runs, max(waits, key=waits.__getitem__)))


def last_reports(runs: Collection[SharedRun], outcome_of: Callable[[SharedRun], Outcome | None]) -> Report:
    """What a process that has to exit still knows: outcomes, and the notes of the runs that have none."""
    reports: list[Report] = []
    gives_up_at = time.monotonic() + 1  # A flush may be stuck on the database.
    for run in runs:
        lines, progress = run.close(timeout=max(0, gives_up_at - time.monotonic()))
        result = run.result
        if outcome := result.outcome if result and result.new_parts is NewParts.NONE else outcome_of(run):
            reports.append(partial(finishing.report_outcome, run.claim.run, outcome, lines, progress))
        elif lines:
            reports.append(partial(logs.write_notes, run.claim.run.id, lines, progress))
    return partial(process_table.call_each, reports)


def _last_reports(
    runs: Collection[SharedRun], culprit: SharedRun, its_outcome: Callable[[], Outcome] | None = None
) -> Report:
    reason = f"its process was killed to stop run {culprit.run.id}"
    lost = Outcome(Status.LOST, reason=reason, cause=Cause.WORKER_LOST)
    return last_reports(runs, lambda run: its_outcome() if its_outcome and run is culprit else lost)


def _extend(runs: Collection[SharedRun], seconds: float) -> None:
    limit = MAX_EXTENSION * leases.time_to_stop().total_seconds()
    for run in runs:
        if run.extended_by < limit and not run.interrupted_at:
            run.extended_by += seconds
            run.stop_at += seconds


def _interrupt_current_run(*_: object) -> None:
    """A signal's handler executes in the context of the code that it interrupts."""
    if (run := ownership.current_run.get()) and isinstance(run.host, SharedRun):
        run.host.raise_interruption()
