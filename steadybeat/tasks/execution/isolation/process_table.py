"""A folder in which a worker's processes say which task they have in hand, and leave reports that must wait for
their death. The main process reads it, and so does a guard process once the main process is dead."""

import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from steadybeat.tasks.execution import subprocesses

logger = logging.getLogger(__name__)

Report = Callable[[], object]

FOLDER_VARIABLE = "STEADYBEAT_WORKER_FOLDER"
_IDLE = bytes(16)
# In the background, so that it is no child of the worker. It is only a shell unless its pipe closes without a word.
_GUARD = 'exec 3<&0; (read _ <&3 || exec "$@") &'
_CLOSE = f"import sys, {__name__} as process_table; process_table.close(sys.argv[1])"

_guard_pipe: list[int] = []


def open_for_worker() -> None:
    """In the main process, before the pool starts."""
    os.environ.pop(FOLDER_VARIABLE, None)
    reader, writer = os.pipe()
    try:
        folder = os.environ[FOLDER_VARIABLE] = tempfile.mkdtemp(prefix="steadybeat-worker-")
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
    """End all that the worker still has in hand."""
    in_hand = {pid: task_id for pid, task_id in current_tasks(folder).items() if task_id}
    for pid in in_hand.keys() - {os.getpid()}:
        subprocesses.kill_descendants(pid)
        subprocesses.kill(pid)
    for pid, task_id in in_hand.items():
        subprocesses.kill_subprocesses(task_id, pid)
    shutil.rmtree(folder, ignore_errors=True)


def set_current_task(task_id: uuid.UUID | None) -> None:
    """Say which task this process has in hand, if any."""
    with suppress(OSError, KeyError):
        os.pwrite(_entry_of(os.getpid()), task_id.bytes if task_id else _IDLE, 0)


def defer_report(report: Report) -> bool:
    """The main process calls it once this process and its task's subprocesses are dead. False if it cannot."""
    try:
        path = Path(os.environ[FOLDER_VARIABLE], f"{os.getpid()}.new")
        path.write_bytes(pickle.dumps(report))
        path.replace(path.with_suffix(".report"))
    except (OSError, KeyError) as error:
        logger.warning("The traceback and last notes of a stopped run cannot be kept: %r", error)
        return False
    return True


def current_tasks(folder: str = "") -> dict[int, uuid.UUID | None]:
    """Each process and the task that it has in hand, until `clean_up_dead_processes` has seen to it."""
    found = {}
    with suppress(OSError, KeyError):
        for entry in Path(folder or os.environ[FOLDER_VARIABLE]).iterdir():
            # A cleaner of temporary files may have removed the folder, and another user taken its name.
            if entry.name.isdigit() and entry.stat().st_uid == os.geteuid():
                content = entry.read_bytes()
                found[int(entry.name)] = uuid.UUID(bytes=content) if any(content) else None
    return found


def has_deferred_reports() -> bool:
    return FOLDER_VARIABLE in os.environ and any(Path(os.environ[FOLDER_VARIABLE]).glob("*.report"))


def clean_up_dead_processes(make: Callable[[Report], None]) -> None:
    """In the main process. If `make` raises, it gets that report again next time."""
    for pid in current_tasks():
        if subprocesses.is_gone(pid):
            entry = Path(os.environ[FOLDER_VARIABLE], str(pid))
            # Read again, since it may have changed before the process died.
            if task_id := current_tasks().get(pid):
                subprocesses.kill_subprocesses(task_id, pid)
            report = entry.with_suffix(".report")
            if report.exists() and report.lstat().st_uid == os.geteuid():
                make(pickle.loads(report.read_bytes()))
            report.unlink(missing_ok=True)
            entry.unlink()


@cache
def _entry_of(pid: int) -> int:
    return os.open(Path(os.environ[FOLDER_VARIABLE], str(pid)), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def _close_guard_pipe() -> None:
    while _guard_pipe:
        os.close(_guard_pipe.pop())


os.register_at_fork(after_in_child=_close_guard_pipe)
