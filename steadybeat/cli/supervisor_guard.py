"""Finds and kills every process that a child of `up` has started. Run as a script, it does so after `up` dies.

SIGKILL cannot be caught, and macOS cannot make a child exit with its parent. So this script waits for EOF on a pipe
that only `up` holds open. It imports nothing from Steadybeat, to keep the process small.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

MARKER_VARIABLE = "STEADYBEAT_UP_MARK"
ORPHAN_GRACE_SECONDS = 3


def find_processes(marker: str, leaders: Iterable[int]) -> set[psutil.Process]:
    """The processes in the sessions of `leaders` or whose marker starts with `marker`, and their descendants.

    A process can leave its session, clear its environment or outlive its parent, but hardly ever does all three.
    """
    sessions = set(leaders)
    found = set()
    for process in psutil.process_iter(["environ"]):
        with suppress(psutil.Error, OSError):
            is_marked = (process.info["environ"] or {}).get(MARKER_VARIABLE, "").startswith(marker)
            if process not in found and (is_marked or os.getsid(process.pid) in sessions):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if is_alive(process)}


def kill_processes(marker: str, leaders: Iterable[int], known: Iterable[psutil.Process] = ()) -> None:
    leaders = list(leaders)
    deadline = time.monotonic() + 5
    remaining = find_processes(marker, leaders) | set(known)
    while remaining and time.monotonic() < deadline:
        send(signal.SIGKILL, remaining)
        time.sleep(0.02)
        # One of them may have forked meanwhile.
        remaining = find_processes(marker, leaders)


def send(number: int, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _guard(marker: str) -> None:
    leaders: list[int] = []
    for line in sys.stdin:
        leaders = json.loads(line)
    # List the processes before stopping their parents, since orphans may be impossible to trace.
    known = find_processes(marker, leaders)
    children = [process for process in known if process.pid in leaders]
    send(signal.SIGTERM, children)
    deadline = time.monotonic() + ORPHAN_GRACE_SECONDS
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    kill_processes(marker, leaders, known)


if __name__ == "__main__":
    _guard(sys.argv[1])
