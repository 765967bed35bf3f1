"""Finds and kills the processes that a run has started."""

import os
from contextlib import suppress

import psutil

TASK_VARIABLE = "STEADYBEAT_TASK_ID"
"""In a body's environment, and so in that of its subprocesses, even those that detach."""


def is_responsive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def is_frozen(pid: int) -> bool:
    """Stopped by a signal. A debugger's hold does not count."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def kill_subprocesses(task_id: str, *, of: int | None = None, since: float = 0) -> None:
    """Kill what carries the task's mark, and what descends from a process and started after `since`."""
    doomed: set[psutil.Process] = set()
    with suppress(psutil.Error):
        # Start times are derived from the boot time, which is only known to the second.
        descendants = psutil.Process(of).children(recursive=True) if of else []
        doomed.update(process for process in descendants if process.create_time() >= since - 1)
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get(TASK_VARIABLE) == task_id and process.pid != os.getpid():
            doomed.add(process)
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
