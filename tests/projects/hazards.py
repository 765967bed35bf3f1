"""Makes a worker's pool processes hang, in the ways that are otherwise a matter of bad luck."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from celery.signals import task_prerun

from steadybeat import Executor
from steadybeat.tasks.upkeep import Upkeep

_lock = threading.Lock()


class Locking(Executor):
    type = "locking"

    def do_execute(self, run):
        with _lock:
            return


def _hold_the_lock():
    with _lock:
        time.sleep(0.2)


def _start_and_keep_holding_the_lock(upkeep, start=Upkeep.start):
    upkeep.every(0, _hold_the_lock, lane="locking")
    start(upkeep)


def _hang_once(**_):
    with suppress(FileExistsError):
        Path(os.environ["TEST_FOLDER"], "hung").touch(exist_ok=False)
        threading.Event().wait()


if os.environ.get("HAZARD") == "lock":
    Upkeep.start = _start_and_keep_holding_the_lock
if os.environ.get("HAZARD") == "hang":
    task_prerun.connect(_hang_once)
