"""The steps around users' code, for each run and each part."""

import atexit
import os
import random
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from celery import signals

from steadybeat.executors import ownership
from steadybeat.executors.builtin.command import Command
from steadybeat.executors.runtime import log_capture
from steadybeat.ledger.db import database
from steadybeat.ledger.runs import logs
from steadybeat.tasks.execution import green_pools, printing, subprocesses
from steadybeat.tasks.execution.active_run import ActiveRun
from steadybeat.tasks.execution.isolation import (
    descriptors,
    imports,
    leftovers,
    pool_process,
    process_state,
    process_table,
    thread_state,
)
from steadybeat.tasks.execution.isolation.process_state import ProcessState

T = TypeVar("T")

_ANY_TASK = uuid.UUID(int=1)
"""Stands for the tasks of a threads pool, whose subprocesses cannot be told apart."""


class _Process:
    clean: ProcessState | None = None
    """As it was before its first task. Executors' runs start from this."""
    privileges: tuple[Any, ...] = ()
    has_run_plain_task = False
    runs_on_threads = 0
    lock = threading.Lock()


def call_isolated(active: ActiveRun, body: Callable[[], T]) -> T:
    """For an executor's run or part: it sees nothing of what came before, and leaves nothing for what comes after."""
    if _Process.has_run_plain_task:
        thread_state.roll_back_open_transactions()
    if not active.on_main_thread:
        green_pools.stop_passing_for_a_daemon()
    with _clean_process() if active.on_main_thread else nullcontext(), contained(active):
        return thread_state.clean_context().run(body)


@contextmanager
def contained(active: ActiveRun) -> Iterator[None]:
    """Takes the output of a run of any kind and, if it is stopped, ends all that it has started."""
    _take_over_output()
    following = _following_subprocesses(active) if active.on_main_thread else _marking_for_all_threads()
    with following, ownership.in_progress(active.run):
        try:
            yield
        finally:
            thread_state.roll_back_open_transactions()
            _end_leftovers(active)
    if active.outlives_its_body:
        pool_process.replace_after_task(at_once=True)


def _end_leftovers(active: ActiveRun) -> None:
    job = active.claim.job
    if job.executor == Command.type:
        active.kill_subprocesses()  # Also those that have left the command's process group.
    is_stopped = active.was_stopped or pool_process.is_being_terminated()
    # What a plain task leaves behind when it fails goes on, as it does under Celery alone.
    if is_stopped or (active.has_failed and not job.is_plain_task and leftovers.outlast_their_grace(active)):
        active.outlives_its_body = not leftovers.end(active)


def record(active: ActiveRun, report: Callable[[], T]) -> T | None:
    """Report an outcome, or leave that to the main process if this one has to die first. `report` must be picklable."""
    if not active.outlives_its_body:
        return database.with_retries(report, purpose="record an outcome")
    if not process_table.defer_report(report):
        os.kill(os.getpid(), signal.SIGKILL)
    return None


def leave_last_notes(active: ActiveRun) -> None:
    """In a process or a greenlet that Celery is ending."""
    lines, progress = active.close()
    write = partial(logs.write_notes, active.claim.run.id, lines, progress)
    if lines and pool_process.is_this_one():
        process_table.defer_report(write)
    elif lines:
        with suppress(*database.OUTAGES), database.own_connection():
            write()


def plain_task_begins() -> None:
    """Recorded or not. Among themselves plain tasks share a process's state, as they do under Celery alone."""
    if threading.current_thread() is threading.main_thread():
        _clean_state()
    _Process.has_run_plain_task = True
    thread_state.plain_task_begins()


def plain_task_has_ended() -> None:
    thread_state.plain_task_has_ended()
    if pool_process.is_this_one() and _Process.clean and process_state.privileges() != _Process.privileges:
        pool_process.replace_after_task()


def _clean_state() -> ProcessState:
    if _Process.clean is None:
        imports.watch()
        _Process.clean, _Process.privileges = ProcessState(), process_state.privileges()
    return _Process.clean


@contextmanager
def _clean_process() -> Iterator[None]:
    clean, of_plain_tasks = _clean_state(), None
    # Nothing else can have changed it since the last run, and looking takes time.
    may_differ = _Process.has_run_plain_task or threading.active_count() > leftovers.OWN_THREADS
    if may_differ and not clean.is_current():
        of_plain_tasks = ProcessState() if _Process.has_run_plain_task else None
        _restore(clean)
    if _take_over_output() or of_plain_tasks:
        clean = _Process.clean = ProcessState()
    random.seed(int.from_bytes(os.urandom(16)))  # Cheaper than finding out whether an earlier body has seeded it.
    try:
        yield
    finally:
        if not clean.is_current():
            _restore(clean)
            _Process.clean = ProcessState()
        if of_plain_tasks:
            _restore(of_plain_tasks)


def _restore(state: ProcessState) -> None:
    if not state.restore():
        pool_process.replace_after_task()


def _take_over_output() -> bool:
    """True if that changed anything."""
    return log_capture.attach() | printing.wrap_streams()


@contextmanager
def _following_subprocesses(active: ActiveRun) -> Iterator[None]:
    """Lets the run start them, marks them as its own and takes their output."""
    task_id = active.claim.work.task_id
    descriptors.redirect(active.run)
    process_table.set_current_task(task_id)
    subprocesses.mark_subprocesses(task_id)
    forbid_multiprocessing = pool_process.allow_multiprocessing()
    try:
        yield
    finally:
        forbid_multiprocessing()
        descriptors.restore(is_inherited=subprocesses.may_have_started_any())
        # Otherwise the main process sees to what this one starts until it is dead.
        if not (active.outlives_its_body or pool_process.is_being_terminated()):
            subprocesses.mark_subprocesses(None)
            process_table.set_current_task(None)


@contextmanager
def _marking_for_all_threads() -> Iterator[None]:
    def count(change: int) -> None:
        with _Process.lock:
            _Process.runs_on_threads += change
            task_id = _ANY_TASK if _Process.runs_on_threads else None
            process_table.set_current_task(task_id)
            subprocesses.mark_subprocesses(task_id)

    count(1)
    try:
        yield
    finally:
        count(-1)


def _let_a_fork_be_terminated() -> None:
    # With the worker's handler, the processes of a `multiprocessing.Pool` may never end.
    if ownership.active_run() and process_table.FOLDER_VARIABLE in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_let_a_fork_be_terminated)


@signals.worker_init.connect
def _open_process_table(**_: Any) -> None:
    process_table.open_for_worker()
    atexit.register(process_table.close_for_worker)


@signals.worker_init.connect
@signals.worker_process_init.connect
def _follow_threads(**_: Any) -> None:
    ownership.track_threads()
