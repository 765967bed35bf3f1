"""Finds and ends all that a child of `up` has started. Run as a script, it does so once `up` is dead.

Nothing can catch SIGKILL, and macOS cannot tie a child's life to its parent's. So this script waits for the end of a
pipe that only `up` holds open. It imports nothing of Steadybeat's, and stays small.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

MARK_VARIABLE = "STEADYBEAT_UP_MARK"
ORPHAN_GRACE_SECONDS = 3


def family(mark: str, leaders: Iterable[int]) -> set[psutil.Process]:
    """The processes that are in a leader's session, or whose mark starts so, and their descendants.

    A process can leave its session, clear its environment or outlive its parent, but hardly ever does all three.
    """
    sessions, found = set(leaders), set()
    for process in psutil.process_iter(["environ"]):
        with suppress(psutil.Error, OSError):
            is_marked = (process.info["environ"] or {}).get(MARK_VARIABLE, "").startswith(mark)
            if process not in found and (is_marked or os.getsid(process.pid) in sessions):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if is_alive(process)}


def kill_family(mark: str, leaders: Iterable[int], known: Iterable[psutil.Process] = ()) -> None:
    leaders, deadline = list(leaders), time.monotonic() + 5
    doomed = family(mark, leaders) | set(known)
    while doomed and time.monotonic() < deadline:
        send(signal.SIGKILL, doomed)
        time.sleep(0.02)
        # One of them may have forked meanwhile.
        doomed = family(mark, leaders)


def send(number: int, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _guard(mark: str) -> None:
    leaders: list[int] = []
    for line in sys.stdin:
        leaders = json.loads(line)
    # Noted now, while those that will lose their parents can still be traced.
    known = family(mark, leaders)
    children = [process for process in known if process.pid in leaders]
    send(signal.SIGTERM, children)
    deadline = time.monotonic() + ORPHAN_GRACE_SECONDS
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    kill_family(mark, leaders, known)


if __name__ == "__main__":
    _guard(sys.argv[1])
