"""Stores runs' notes and progress."""

import logging
import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from steadybeat.ledger.models import LogLine, Run, Stage
from steadybeat.ledger.transaction import Transaction, transaction

LOG_LIMIT = 1024 * 1024
LINE_LIMIT = 16 * 1024
LINE_COST = 50
"""What each line counts beyond its text, so that the cap bounds their number too."""
CUT_MARK = "[log cut: a run keeps 1 MB; later lines are dropped]"


class Line(NamedTuple):
    at: datetime
    level: int
    text: str


def write_notes(run_id: uuid.UUID, lines: Sequence[Line], progress: Any) -> None:
    with transaction() as txn:
        for run in txn.lock(Run, "id = %s", [run_id]):
            append(txn, run, lines)
            if progress and run.stage != Stage.DONE:
                run.progress = progress


def append(txn: Transaction, run: Run, lines: Sequence[Line]) -> None:
    """Add lines to a locked run. The lock keeps their ids in order, which followers of a live log rely on."""
    for line in lines:
        if run.log_size > LOG_LIMIT:
            return
        run.log_size += len(line.text) + LINE_COST
        level, text = (logging.WARNING, CUT_MARK) if run.log_size > LOG_LIMIT else (line.level, line.text)
        txn.add(LogLine, run_id=run.id, at=line.at, level=level, text=text)
