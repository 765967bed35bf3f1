"""Executes a group of runs on the process's event loop, from the main thread."""

import asyncio
import gc
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace

from celery.exceptions import SoftTimeLimitExceeded

from steadybeat.executors.jobs.per_process import is_async
from steadybeat.executors.outcome import Cause, Outcome
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime import shards
from steadybeat.executors.runtime.runner import NewParts, StepResult
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.tasks import tracing
from steadybeat.tasks.execution import green_pools, run_monitor
from steadybeat.tasks.execution.active_run import ActiveRun
from steadybeat.tasks.execution.isolation import (
    descriptors,
    leftovers,
    pool_process,
    process_table,
    scope,
    thread_state,
)
from steadybeat.tasks.execution.shared_loop import deadlines, event_loop
from steadybeat.tasks.execution.shared_loop.exchanging import Exchanger
from steadybeat.tasks.execution.shared_loop.shared_run import SharedRun
from steadybeat.tasks.sentry import client, reporting

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.05
GC_THRESHOLD = 20_000


def may_share(job: Job) -> bool:
    """Whether the job's runs may share the loop."""
    policy = job.policy
    if policy.per_process == 1 or not policy.runs_side_by_side or shards.are_used_by(policy):
        return False
    executor = registry.find(job.executor)
    return bool(executor and is_async(executor))


def can_share(claim: Claim) -> bool:
    """Only the main thread gets the signal that interrupts a body which blocks the loop."""
    is_shareable = may_share(claim.job) and claim.run.levels is None
    return is_shareable and threading.current_thread() is threading.main_thread() and not green_pools.library()


class Group:
    def __init__(self, first: Claim, exchanger: Exchanger) -> None:
        self.in_hand: dict[SharedRun, None] = {}
        """Oldest first, from their start until they have been recorded."""
        self._first = first
        self._exchanger = exchanger
        self._loop = event_loop.of_this_process()
        self._whole = ActiveRun(first)
        """Stands for all the runs towards `isolation`, which cleans up once, after the last. It keeps no notes."""
        self._whole.close()
        self._is_closing = False
        self._is_over = False
        self._will_wake = False
        self._is_observed = False

    def execute(self) -> None:
        scope.call_isolated(self._whole, self._execute)

    def may_claim(self) -> bool:
        is_process_spent = self._loop.abandoned and pool_process.is_current_process()
        is_ending = self._is_closing or is_process_spent or self._deadlines.is_process_doomed
        return not is_ending and pool_process.may_take_more_work()

    def start_soon(self, claims: Sequence[Claim]) -> None:
        self._loop.call_soon_threadsafe(self._start, claims)

    def runs(self) -> list[SharedRun]:
        return list(self.in_hand)

    def check_deadlines(self) -> None:
        self._deadlines.check(self.runs())

    def _execute(self) -> None:
        # Many runs are alive at once, and by default each would be searched for garbage several times.
        if 0 < gc.get_threshold()[0] < GC_THRESHOLD:
            gc.set_threshold(GC_THRESHOLD)
        self._context = copy_context()
        self._deadlines = deadlines.Deadlines(self._loop, self._abandon)
        reporting.report_start(self._first)
        self._start([self._first])
        # What reaches file descriptors 1 and 2 is no one run's. It is masked with the secrets of all.
        descriptors.redirect(replace(self._whole.run, id="", mask=self.runs()[0].run.mask))
        self._tick()
        self._loop.ledger_calls.put(self._exchange)
        try:
            with run_monitor.watching(self):
                while not self._is_over:
                    self._run_loop()
                    self._exchange_here()
        except BaseException:
            self._is_closing = True
            self._save_what_is_known()
            raise
        finally:
            self._timer.cancel()
        self._end_stray_tasks()
        self._loop.reset()
        thread_state.clean_up_async_connections()
        self._whole.was_stopped |= bool(self._loop.abandoned) and pool_process.is_current_process()
        if self._whole.was_stopped:
            # Not all that a run starts can be traced to it: a callback on the loop, or a thread of a C library.
            pool_process.replace_after_task(at_once=True)

    def _exchange(self) -> None:
        try:
            self._context.copy().run(self._exchanger.serve, self)
        except BaseException:
            self._give_up()
        finally:
            self._loop.call_soon_threadsafe(self._finish)

    def _finish(self) -> None:
        self._is_over = True
        self._loop.stop()

    def _exchange_here(self) -> None:
        try:
            self._context.copy().run(self._exchanger.serve_here, self)
        except Exception:
            self._give_up()

    def _give_up(self) -> None:
        logger.exception("Enqueued runs could not be recorded, and are given up")
        self._whole.was_stopped = True

    def _run_loop(self) -> None:
        try:
            self._loop.run_forever()
        except SoftTimeLimitExceeded as error:
            self._stop_all(error)
        except (SystemExit, KeyboardInterrupt) as error:
            # From a task that a run has spawned, asyncio raises these here as well as in whoever awaits the task.
            if type(error) not in (SystemExit, KeyboardInterrupt) or pool_process.is_being_terminated():
                raise

    def _start(self, claims: Sequence[Claim]) -> None:
        self._is_observed = tracing.is_in_use() or client.has_client()
        loop = self._loop
        runs = [SharedRun(claim, loop) for claim in claims]
        for run in runs:
            run.task = asyncio.Task(self._execute_run(run), loop=loop, context=self._context.copy())
            loop.owners[run.task] = run
            self.in_hand[run] = None
        loop.call_soon(self._end_unstarted, runs)
        self._wake_soon()

    async def _execute_run(self, run: SharedRun) -> None:
        run.has_begun = True
        try:
            await run.execute(is_observed=self._is_observed)
        except (Exception, KeyboardInterrupt, asyncio.CancelledError) as error:
            run.result = run.result or _failure(run, error)
        assert run.result
        exception = run.result.outcome.exception
        if exception and pool_process.is_being_terminated():
            run.result = None  # The main process records why.
            raise SystemExit(1)
        if isinstance(exception, SoftTimeLimitExceeded):
            self._stop_all(exception)
        self._end(run)

    def _end_unstarted(self, runs: Sequence[SharedRun]) -> None:
        """Called after each task's first step. Another run may have cancelled every task of the loop before that."""
        for run in runs:
            if not run.has_begun:
                run.result = _failure(run, "its task was cancelled before it began")
                self._end(run)

    def _abandon(self, run: SharedRun) -> None:
        async def end() -> None:
            await run.end_leftovers()
            self._end(run)

        if run.is_interruptible:
            run.abandon()
            self._loop.create_task(end())

    def _end(self, run: SharedRun) -> None:
        self._loop.owners.pop(run.task, None)
        if run.was_stopped:
            self._whole.was_stopped = True
            # The main process kills a process that seems to be executing only a lost run.
            self._is_closing |= bool(run.stop_outcome and run.stop_outcome.cause == Cause.WORKER_LOST)
        self._exchanger.ended.append(run)
        self._wake_soon()

    def _wake_soon(self) -> None:
        """After the other tasks that are ready, so that the runs which end together are recorded together."""
        if not self._will_wake:
            self._will_wake = True
            self._loop.call_soon(self._wake)

    def _wake(self) -> None:
        self._will_wake = False
        if self._exchanger.may_serve_here():
            self._loop.stop()
        else:
            self._exchanger.wake()

    def _tick(self) -> None:
        self._deadlines.loop_seen_at = time.monotonic()
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._wake_soon()

    def _stop_all(self, error: SoftTimeLimitExceeded) -> None:
        self._is_closing = True
        for run in self.runs():
            run.stop_outcome = Outcome.of_error(repr(error), cause=Cause.TIMEOUT)
            run.ask_to_stop(0)

    def _end_stray_tasks(self) -> None:
        """Tasks that were not made by `create_task`, or were made by a callback after their run had ended."""
        if tasks := asyncio.all_tasks(self._loop) - self._loop.abandoned:
            for task in tasks:
                task.cancel()
            with suppress(RuntimeError):  # One of them has stopped the loop.
                self._loop.run_until_complete(asyncio.wait(tasks, timeout=leftovers.UNWIND_SECONDS))
            if unfinished := {task for task in tasks if not task.done()}:
                self._loop.abandon(unfinished)

    def _save_what_is_known(self) -> None:
        """Celery is terminating the process."""
        self._whole.was_stopped = True
        report = deadlines.last_reports(self.runs(), lambda run: None)
        if pool_process.is_current_process():
            process_table.defer_report(report)
        else:
            with suppress(*database.OUTAGES), database.own_connection():
                report()


def _failure(run: SharedRun, error: BaseException | str) -> StepResult:
    return StepResult(run.final_outcome(Outcome.of_error(error).storable(run.run.mask)), NewParts.NONE)
