"""Loaded into the processes, so that faults can strike at the worst moment: just as the database has answered."""

import os
import random
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psycopg

from steadybeat.ledger import retention
from steadybeat.ledger.upkeep import pruning, rollups

FOLDER = Path(os.environ["TEST_FOLDER"])
LOST_ANSWERS = 0.05
_wait = psycopg.Connection.wait


def _wait_then_trip(connection, *arguments, **options):
    answer = _wait(connection, *arguments, **options)
    if (FOLDER / "lose-answers").exists() and random.random() < LOST_ANSWERS:
        # The server has done it, be it a commit, and this process will never know.
        connection.close()
        raise psycopg.OperationalError("the connection was dropped before the answer came")
    if (wire := FOLDER / f"trip-{os.getpid()}").exists() and random.random() < 0.3:
        with suppress(FileNotFoundError):
            number = int(wire.read_text())
            wire.unlink()
            os.kill(os.getpid(), number)
    return answer


psycopg.Connection.wait = _wait_then_trip
# So that history is pruned within a short run too.
retention.KEPT_FOR_WAITERS = pruning.KEPT_FOR_WAITERS = timedelta(seconds=4)
rollups.COMMIT_MARGIN = timedelta(seconds=4)
