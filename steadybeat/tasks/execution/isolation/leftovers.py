"""Ends the threads and subprocesses of a run that was stopped or has failed."""

import logging
import os
import threading
import time
from multiprocessing import resource_tracker

import psutil

from steadybeat.executors import ownership
from steadybeat.executors.context import RunContext
from steadybeat.executors.runtime.runner import Interrupted
from steadybeat.tasks.execution import ledger_calls, subprocesses
from steadybeat.tasks.execution.active_run import ActiveRun, raise_in_thread
from steadybeat.tasks.execution.isolation import pool_process

OWN_THREADS = 4
"""The threads that every pool process has: the main thread, the run monitor's two, and the output reader."""
UNWIND_SECONDS = 0.5
WAIT_SECONDS = 10
ENDED_AFTER_FAILURE = "The failed run left threads or subprocesses at work. They were ended."
THREAD_GOES_ON = "A thread of this run goes on. Only a worker with the prefork pool can end it."


def own_threads() -> int:
    return OWN_THREADS + ledger_calls.thread_count()


def still_run_after_grace(active: ActiveRun) -> bool:
    """Wait for a failed run's threads and subprocesses. True if any is still running after the grace period.

    They get the same time to finish as after a cancel, since one of them may be reporting the failure.
    """
    active.ask_to_stop(active.claim.job.policy.cancel_grace.total_seconds())
    while has_running_threads(active.run) or has_subprocesses(active):
        if time.monotonic() >= active.stop_at:
            active.run.note(ENDED_AFTER_FAILURE, logging.WARNING)
            return True
        time.sleep(0.05)
    return False


def end(active: ActiveRun) -> bool:
    """End the run's threads and subprocesses. False if some can be ended only by exiting this process."""
    ownership.cancel_calls(active.run)
    active.kill_subprocesses()
    if not pool_process.is_current_process():
        _end_threads(active.run)
        active.kill_subprocesses()
        return True
    if subprocesses.may_have_started_any():
        pool_process.replace_after_task()  # A module may still rely on a killed subprocess, such as a browser.
    # Any further thread may be working for the run, even one that is older or that a C library started.
    if psutil.Process().num_threads() <= own_threads():
        return True
    subprocesses.wait_until(lambda: not ownership.has_unwinding_coroutines(active.run), UNWIND_SECONDS)
    subprocesses.kill_descendants(os.getpid())
    return False


def has_running_threads(run: RunContext) -> bool:
    return bool(ownership.has_open_calls(run) or ownership.has_unwinding_coroutines(run) or ownership.threads_of(run))


def has_subprocesses(active: ActiveRun) -> bool:
    task_id = active.claim.work.task_id
    if not (task_id and active.on_main_thread and active.may_have_subprocesses and subprocesses.may_have_started_any()):
        return False
    # Ignore the resource tracker, which `multiprocessing` starts at first use and keeps.
    tracker = getattr(resource_tracker._resource_tracker, "_pid", None)
    return any(process.pid != tracker for process in subprocesses.subprocesses(task_id, os.getpid()))


def _end_threads(run: RunContext) -> None:
    """Raise `Interrupted` in the run's threads. A thread that is blocked in C code does not see it."""

    def have_ended() -> bool:
        ownership.cancel_calls(run)
        for thread in set(ownership.threads_of(run)) - interrupted:
            if thread.ident:
                interrupted.add(thread)
                raise_in_thread(thread.ident, Interrupted)
        return not has_running_threads(run)

    interrupted: set[threading.Thread] = set()
    if not subprocesses.wait_until(have_ended, WAIT_SECONDS):
        run.note(THREAD_GOES_ON, logging.WARNING)
