"""Ends the threads and subprocesses of a run that was stopped."""

import logging
import os
import threading
import time
from collections.abc import Callable

import psutil

from steadybeat.executors import ownership
from steadybeat.executors.context import RunContext
from steadybeat.executors.runner import Interrupted
from steadybeat.tasks import processes
from steadybeat.tasks.attendance import Attendance, raise_in_thread
from steadybeat.tasks.isolation import pool_process

OWN_THREADS = 4
"""Of a pool process: the main one, the escort's two, and the one that reads output."""
UNWIND_SECONDS = 0.5
WAIT_SECONDS = 10


def end(attendance: Attendance) -> bool:
    """False if only the end of this process can end them all."""
    attendance.kill_subprocesses()
    if not pool_process.is_this_one():
        _end_threads(attendance.run)
        attendance.kill_subprocesses()
        return True
    # Any other thread may be at work for the run, also an older one or one of a C library.
    if psutil.Process().num_threads() <= OWN_THREADS:
        return True
    _wait_until(lambda: not ownership.has_unwinding_coroutines(attendance.run), UNWIND_SECONDS)
    processes.kill_descendants(os.getpid())
    return False


def _end_threads(run: RunContext) -> None:
    """As far as Python can. Daemon threads are left alone, since libraries start theirs at first use and keep them."""

    def have_ended() -> bool:
        ownership.cancel_calls(run)
        threads = [thread for thread in ownership.threads_of(run) if thread is not threading.current_thread()]
        for thread in threads:
            if not thread.daemon and thread.ident and thread not in interrupted:
                interrupted.add(thread)
                raise_in_thread(thread.ident, Interrupted)
        is_busy = ownership.has_open_calls(run) or ownership.has_unwinding_coroutines(run)
        return not is_busy and all(thread.daemon for thread in threads)

    interrupted: set[threading.Thread] = set()
    if not _wait_until(have_ended, WAIT_SECONDS):
        run.note("A thread of this run goes on. Only a worker with the prefork pool can end it.", logging.WARNING)


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return is_met
