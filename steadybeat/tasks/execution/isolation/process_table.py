"""A temporary folder with a file for each of a worker's processes, which holds the id of its current task.

A process can also leave a deferred report there: a ledger write that must wait until the process is dead. The main
process reads the folder to clean up after dead processes. If the main process dies, a guard process does so.
"""

import logging
import mmap
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from steadybeat.tasks.execution import subprocesses

logger = logging.getLogger(__name__)

Report = Callable[[], object]

FOLDER_VARIABLE = "STEADYBEAT_WORKER_FOLDER"
_IDLE = bytes(16)
# The guard runs in the background, so that it is not a child of the worker. It is only a shell that reads a pipe. If
# the pipe closes with nothing written, the worker was killed, and the shell executes `close`.
_GUARD = 'exec 3<&0; (read _ <&3 || exec "$@") &'
_CLOSE = f"import sys, {__name__} as process_table; process_table.close(sys.argv[1])"

_guard_pipe: list[int] = []


def open_for_worker() -> None:
    """Create the folder and start the guard. Call in the main process, before the pool starts."""
    os.environ.pop(FOLDER_VARIABLE, None)
    reader, writer = os.pipe()
    try:
        folder = tempfile.mkdtemp(prefix="steadybeat-worker-")
        os.environ[FOLDER_VARIABLE] = folder
        env = {name: text for name, text in os.environ.items() if not name.startswith("STEADYBEAT_")}
        subprocess.run(
            ["/bin/sh", "-c", _GUARD, "steadybeat-guard", sys.executable, "-P", "-c", _CLOSE, folder],
            stdin=reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
    except OSError as error:
        logger.warning("The subprocesses of runs may outlive a process that is killed: %s", error)
    finally:
        os.close(reader)
        _guard_pipe.append(writer)


def close_for_worker() -> None:
    if _guard_pipe and (folder := os.environ.get(FOLDER_VARIABLE)):
        close(folder)
        with suppress(OSError):
            os.write(_guard_pipe[-1], b"\n")
    _close_guard_pipe()


def close(folder: str) -> None:
    """Kill the processes that still have a task, and their subprocesses. Then delete the folder."""
    busy = {pid: task_id for pid, task_id in current_tasks(folder).items() if task_id}
    for pid in busy.keys() - {os.getpid()}:
        subprocesses.kill_descendants(pid)
        subprocesses.kill(pid)
    for pid, task_id in busy.items():
        subprocesses.kill_subprocesses(task_id, pid)
    shutil.rmtree(folder, ignore_errors=True)


def set_current_task(task_id: uuid.UUID | None) -> None:
    """Record which task this process is executing, or None if it is idle."""
    with suppress(OSError, KeyError):
        _entry_of(os.getpid())[:] = task_id.bytes if task_id else _IDLE


def defer_report(report: Report) -> bool:
    """Have the main process call `report` once this process and its task's subprocesses are dead.

    Returns False if the report could not be saved.
    """
    try:
        path = Path(os.environ[FOLDER_VARIABLE], f"{os.getpid()}.new")
        path.write_bytes(pickle.dumps(report))
        path.replace(path.with_suffix(".report"))
    except (OSError, KeyError) as error:
        logger.warning("The traceback and last notes of a stopped run cannot be kept: %r", error)
        return False
    return True


def call_each(reports: Sequence[Report]) -> None:
    """Makes one report of many."""
    for report in reports:
        report()


def current_tasks(folder: str = "") -> dict[int, uuid.UUID | None]:
    """The current task of each process, by pid. A dead process is listed until `clean_up_dead_processes`."""
    found = {}
    with suppress(OSError, KeyError):
        for entry in Path(folder or os.environ[FOLDER_VARIABLE]).iterdir():
            # Check the owner: a temp-file cleaner may have removed the folder, and another user recreated it.
            if entry.name.isdigit() and entry.stat().st_uid == os.geteuid():
                content = entry.read_bytes()
                found[int(entry.name)] = uuid.UUID(bytes=content) if any(content) else None
    return found


def has_deferred_reports() -> bool:
    return FOLDER_VARIABLE in os.environ and any(Path(os.environ[FOLDER_VARIABLE]).glob("*.report"))


def clean_up_dead_processes(submit: Callable[[Report], None]) -> None:
    """Kill the subprocesses of dead processes, and pass their deferred reports to `submit`.

    Call in the main process. If `submit` raises, the report is kept for the next call.
    """
    for pid in current_tasks():
        if subprocesses.is_gone(pid):
            entry = Path(os.environ[FOLDER_VARIABLE], str(pid))
            # Read again, since it may have changed before the process died.
            if task_id := current_tasks().get(pid):
                subprocesses.kill_subprocesses(task_id, pid)
            report = entry.with_suffix(".report")
            if report.exists() and report.lstat().st_uid == os.geteuid():
                submit(pickle.loads(report.read_bytes()))
            report.unlink(missing_ok=True)
            entry.unlink()


@cache
def _entry_of(pid: int) -> mmap.mmap:
    """Mapped, since writing to a file twice for each run would show in the time of short ones."""
    entry = os.open(Path(os.environ[FOLDER_VARIABLE], str(pid)), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        os.write(entry, _IDLE)
        return mmap.mmap(entry, len(_IDLE))
    finally:
        os.close(entry)


def _close_guard_pipe() -> None:
    while _guard_pipe:
        os.close(_guard_pipe.pop())


os.register_at_fork(after_in_child=_close_guard_pipe)
