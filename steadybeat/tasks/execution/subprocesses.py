"""Finds and kills the processes that a run has started."""

import os
import resource
import signal
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

TASK_VARIABLE = "STEADYBEAT_TASK_ID"
"""The environment variable that marks a run's subprocesses where `MARK_LIMIT` cannot be used."""
MARK_LIMIT = 10
"""The resource limit whose value marks a run's subprocesses: RLIMIT_LOCKS, which Linux no longer enforces.

Unlike an environment variable, it shows in /proc for a fork, and survives when a process detaches and clears its
environment.
"""
KILL_SECONDS = 2


def _unmarked_limit() -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        if sys.platform == "linux" and (limit := resource.getrlimit(MARK_LIMIT))[1] == resource.RLIM_INFINITY:
            resource.setrlimit(MARK_LIMIT, limit)  # Some sandboxes refuse.
            return limit
    return None


_UNMARKED = _unmarked_limit()
MARKS_ARE_RELIABLE = _UNMARKED is not None
_faults_of_children = 0


def is_responsive(pid: int) -> bool:
    return _status_of(pid) not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def is_frozen(pid: int) -> bool:
    """Whether a signal has stopped the process. A stop by a debugger does not count."""
    return _status_of(pid) == psutil.STATUS_STOPPED


def is_gone(pid: int) -> bool:
    return _status_of(pid) in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def mark_subprocesses(task_id: uuid.UUID | None) -> None:
    """Mark every process that this one starts from now on as the task's. None stops the marking."""
    global _faults_of_children
    if task_id:
        _faults_of_children = _read_faults_of_children()
    if _UNMARKED:
        resource.setrlimit(MARK_LIMIT, (_mark(task_id, os.getpid()), _UNMARKED[1]) if task_id else _UNMARKED)
    elif task_id:
        os.environ[TASK_VARIABLE] = str(task_id)
    else:
        os.environ.pop(TASK_VARIABLE, None)


def may_have_started_any() -> bool:
    """Whether this process has a child, or has reaped one since the task began. Far cheaper than a search."""
    try:
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return _read_faults_of_children() != _faults_of_children
    return True


def subprocesses(task_id: uuid.UUID, pid: int) -> set[psutil.Process]:
    """The living processes that a process has started for a task."""
    mark = f" {_mark(task_id, pid)} ".encode()

    def is_marked(other: int) -> bool:
        if _UNMARKED:
            return mark in Path(f"/proc/{other}/limits").read_bytes()
        return psutil.Process(other).environ().get(TASK_VARIABLE) == str(task_id)

    found = set()
    for other in set(psutil.pids()) - {pid, os.getpid()}:
        with suppress(OSError, psutil.Error):
            if is_marked(other) and not is_gone(other):
                found.add(psutil.Process(other))
    # Add unmarked descendants too: a login, as through `su`, resets both limits and environment.
    return found.union(*(_descendants(each.pid) for each in found if not _has_parent_among(each, found)))


def kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def kill_subprocesses(task_id: uuid.UUID, pid: int, *, timeout: float = KILL_SECONDS) -> None:
    """Kill the task's subprocesses, and wait up to `timeout` for them to die."""
    _kill_all(lambda: subprocesses(task_id, pid), timeout)


def kill_descendants(pid: int, *, since: float = 0, timeout: float = KILL_SECONDS) -> None:
    # Start times are derived from the boot time, which is only known to the second.
    _kill_all(lambda: {each for each in _descendants(pid) if each.create_time() >= since - 1}, timeout)


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return is_met


def _kill_all(find: Callable[[], set[psutil.Process]], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    # Search again after each round, since a process may have forked before it was killed.
    while alive := [process for process in find() if not is_gone(process.pid)]:
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        if time.monotonic() >= deadline:
            return
        time.sleep(0.005)


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _has_parent_among(process: psutil.Process, others: set[psutil.Process]) -> bool:
    try:
        return process.parent() in others
    except psutil.Error:
        return False


def _status_of(pid: int) -> str:
    try:
        return psutil.Process(pid).status()
    except psutil.Error:
        return psutil.STATUS_DEAD


def _read_faults_of_children() -> int:
    """The page faults of reaped children. Every child has some, so the count changes whenever one is reaped."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _mark(task_id: uuid.UUID, pid: int) -> int:
    return 1 << 56 | hash((task_id.int, pid)) % (1 << 56)
