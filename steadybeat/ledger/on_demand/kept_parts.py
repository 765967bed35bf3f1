"""Keeps the parts of a run that did not succeed, so that its next attempt can take them over.

That attempt does not execute the body again. The body has succeeded, may have had side effects, and might now list
other items, or the same ones under other keys.
"""

import uuid
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet

from steadybeat.ledger.db import database
from steadybeat.ledger.models import Part, PartSweep, Run, Stage, Status
from steadybeat.ledger.on_demand import attempts
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction

SUCCEEDED_PARTS_KEPT_FOR = timedelta(minutes=10)
CANCELS_AT_ONCE = 1000


def on_run_ending(txn: Transaction, run: Run, status: Status) -> None:
    """Plan the sweeps of a run's parts. Call while it still has its definition and the output of its body."""
    txn.add(PartSweep, run_id=run.id, status=Status.QUEUED, due_at=txn.now)
    unneeded = [run]
    if run.definition:  # Otherwise it ended while its parts were being stored.
        run.mapping = {"executor": run.definition["executor"]}
        if status is not Status.SUCCEEDED:
            run.mapping["output"] = run.output
            unneeded = []
        if run.attempt > 1 and (earlier := attempts.last_with_progress(attempts.of(run).exclude(pk=run.id))):
            unneeded.append(earlier)
    for each in unneeded:
        txn.add(PartSweep, run_id=each.id, status=Status.SUCCEEDED, due_at=txn.now + SUCCEEDED_PARTS_KEPT_FOR)


def source_among(earlier: QuerySet[Run], executor: str) -> uuid.UUID | None:
    """The attempt whose parts the next one takes over, if there is one."""
    last = attempts.last_with_progress(earlier)
    if not (last and last.mapping) or last.status == Status.SUCCEEDED or last.mapping["executor"] != executor:
        return None
    return None if attempts.requests_since(earlier, last) else last.id


def output_of_body(source_id: uuid.UUID) -> Any:
    return Run.objects.values_list("mapping", flat=True).get(pk=source_id)["output"]


def levels_of(source_id: uuid.UUID) -> list[str]:
    return [level["name"] for level in Run.objects.values_list("levels", flat=True).get(pk=source_id)]


def cancel_unreleased(run_id: uuid.UUID) -> bool:
    """End a batch of the parts that a stopped run never released. True if some may be left."""
    ids = list(Part.objects.filter(run_id=run_id, stage=Stage.HELD).values_list("id", flat=True)[:CANCELS_AT_ONCE])
    now = database.now()
    Transition.FINISH.update(Part.objects.filter(pk__in=ids), now, Status.CANCELLED, finished_at=now)
    return len(ids) == CANCELS_AT_ONCE


def read_page(source_id: uuid.UUID, after: uuid.UUID | None, limit: int) -> list[Part]:
    """All of a finished run's parts, a page at a time."""
    while not after and cancel_unreleased(source_id):
        pass
    parts = Part.objects.filter(run_id=source_id, stage=Stage.DONE).defer("error").order_by("id")
    return list((parts.filter(id__gt=after) if after else parts)[:limit])
