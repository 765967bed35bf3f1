"""Splits a run into parts, releases them in batches, and queues its reduce step when all have ended.

The lock on the run's row guards all of its parts.
"""

import uuid
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger.models import Job, Part, Run, Stage
from steadybeat.ledger.models.run import ON_THE_WAY, ordered_id
from steadybeat.ledger.runs import finishing, logs, outbox
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction, transaction

NEVER = timedelta(days=36500)
STOP_POLL_INTERVAL = timedelta(milliseconds=250)


class NewPart(NamedTuple):
    level: str
    depth: int
    item: Any
    key: uuid.UUID | None = None
    node_id: uuid.UUID | None = None
    queue: str = ""


def stage_parts(claim: Claim, staged_before: int, new_parts: Sequence[NewPart]) -> None:
    """Store a batch of the parts that the claimed work has mapped. None runs unless that work succeeds."""
    token = claim.work.claim
    assert token
    with transaction() as txn:
        if claim.part is None and not staged_before:
            for run in txn.lock(Run, "id = %s", [claim.run.id]):
                run.levels = []
        # Ids derive from the claim and the position, so the batch is safe to repeat if a commit's reply is lost.
        first = ordered_id(claim.at).int >> 64 << 64 | 1 << 63 | token.int % 2**42 << 20 | staged_before
        if Part.objects.filter(pk=uuid.UUID(int=first)).exists():
            return
        # A run that is spread already releases its held parts at any time, so nested parts must not be held yet.
        transition = Transition.ADD_NESTED_PART if claim.part else Transition.ADD_PART
        for position, new in enumerate(new_parts):
            part_id = uuid.UUID(int=first + position)
            part = txn.add(Part, id=part_id, task_id=part_id, run_id=claim.run.id, staged_by=token, **new._asdict())
            transition.apply(part, txn.now)


def spread(
    claim: Claim, outcome: Outcome, lines: Sequence[logs.Line], mapped: Mapping[str, int], progress: Any = None
) -> list[Outgoing]:
    """The body has succeeded and staged parts: free its worker, and release the first of them."""
    with transaction() as txn:
        for run in txn.lock(Run, "id = %s", [claim.run.id]):
            if finishing.accept_report(txn, run, claim.run, outcome, lines, progress):
                Transition.AWAIT_PARTS.apply(run, txn.now if run.cancel_at else run.timeout_at or txn.now + NEVER)
                run.output = outcome.output
                run.sends = 0
                run.task_id = run.id  # The id that its reduce step's message will have.
                run.keep_definition(claim.job)
                add_parts(run, mapped)
                return outbox.reserve(txn, [(claim.job, work) for work in release(txn, claim.job, run)])
        return []


def add_parts(run: Run, mapped: Mapping[str, int]) -> None:
    for level, count in mapped.items():
        count_in_level(run, level, "total", count)
        run.parts_held += count


def count_in_level(run: Run, name: str, counter: str, amount: int = 1) -> None:
    levels = {level["name"]: dict(level) for level in run.levels or []}
    levels.setdefault(name, {"name": name, "total": 0, "succeeded": 0, "failed": 0})[counter] += amount
    run.levels = list(levels.values())


def release(txn: Transaction, job: Job, run: Run) -> Sequence[Run | Part]:
    """Move to the outbox as many parts as the cap allows or, when all have ended, the run's reduce step."""
    if is_stopping(txn, run):
        return []
    if not run.parts_held and not run.parts_out:
        Transition.QUEUE_REDUCE.apply(run, txn.now)
        return [run]
    is_broadcast = job.policy.broadcast and not run.parts_out
    room = run.parts_held if is_broadcast else min(job.policy.parts.concurrency - run.parts_out, run.parts_held)
    if room <= 0:
        return []
    parts = txn.lock(Part, f"run_id = %s AND stage = %s ORDER BY id LIMIT {room}", [run.id, Stage.HELD])
    for part in parts:
        Transition.RELEASE.apply(part, txn.now)
    run.parts_held -= len(parts)
    run.parts_out += len(parts)
    return parts


def is_stopping(txn: Transaction, run: Run) -> bool:
    return run.stage != Stage.SPREAD or bool(run.cancel_at or (run.timeout_at and run.timeout_at <= txn.now))


def stop_parts(txn: Transaction, job: Job, run: Run) -> None:
    """Drop the waiting parts of a cancelled or timed-out run, and end it once the running ones have stopped."""
    on_the_way = Part.objects.filter(run_id=run.id, stage__in=ON_THE_WAY)
    run.parts_out -= Transition.FINISH.update(on_the_way, txn.now, Status.CANCELLED, finished_at=txn.now)
    Transition.STOP_PARTS.apply(run, txn.now + STOP_POLL_INTERVAL)
    if not run.parts_out and (outcome := finishing.stopped_outcome(job, run, txn.now)):
        finishing.finish(txn, job, run, outcome)


def ended_parts(run_id: uuid.UUID, after: uuid.UUID | None, limit: int) -> list[Part]:
    parts = Part.objects.filter(run_id=run_id, stage=Stage.DONE).order_by("id")
    parts = parts.only("level", "status", "output", "error", "item", "worker", "depth")
    return list((parts.filter(id__gt=after) if after else parts)[:limit])
