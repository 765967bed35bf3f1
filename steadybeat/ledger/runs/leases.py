"""Workers vouch for the work that they have in hand, and learn what they must stop."""

import uuid
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import QuerySet

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger import pace
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Part, Run, Stage, Work
from steadybeat.ledger.models.run import ON_THE_WAY
from steadybeat.ledger.runs.claiming import Claim

WORK_MODELS: tuple[type[Run], type[Part]] = (Run, Part)


class StopOrder(NamedTuple):
    outcome: Outcome
    grace_seconds: float


def renew(worker: str, executing: Mapping[int, Collection[uuid.UUID]], now: datetime) -> None:
    """Extend the leases of the tasks that each of the worker's live processes is executing."""
    for model in WORK_MODELS if executing else ():
        running = model.objects.filter(stage=Stage.RUNNING, worker=worker)
        in_hand = [
            pk for pk, pid, task in running.values_list("id", "pid", "task_id") if task in executing.get(pid or 0, ())
        ]
        running.filter(pk__in=in_hand).update(due_at=now + pace.lease())


def report_reserved(task_ids: Collection[uuid.UUID], now: datetime, node_id: uuid.UUID) -> None:
    """These messages are in a worker's hands, so their queue being empty proves nothing."""
    waiting = [Stage.SENDING, Stage.SENT, Stage.SUSPECT]
    runs, parts = _work_of(task_ids)
    runs.filter(stage__in=waiting).update(stage=Stage.SENT, due_at=now + pace.lease(), reserved_by=node_id)
    parts.filter(stage__in=waiting).update(stage=Stage.SENT, due_at=now + pace.lease())


def report_released(task_ids: Collection[uuid.UUID], node_id: uuid.UUID) -> None:
    """A message that went back to the broker would not die with this worker."""
    Run.objects.filter(task_id__in=task_ids, stage__in=ON_THE_WAY, reserved_by=node_id).update(reserved_by=None)


def unclaimed(worker: str, in_hand: Collection[tuple[int, uuid.UUID]]) -> set[tuple[int, uuid.UUID]]:
    """Of processes and the tasks that they were given, those that have claimed nothing while their work waits.

    Plain Celery tasks are left out: their message may not be sent again, so it is worth waiting for without limit.
    """
    busy: set[int | None] = set()
    waiting: set[uuid.UUID] = set()
    for model in WORK_MODELS if in_hand else ():
        busy.update(model.objects.filter(stage=Stage.RUNNING, worker=worker).values_list("pid", flat=True))
    if idle := {task_id for pid, task_id in in_hand if pid not in busy}:
        runs, parts = _work_of(idle)
        for rows in (runs.exclude(job__executor__startswith=CELERY_PREFIX), parts):
            waiting.update(rows.filter(stage__in=ON_THE_WAY).values_list("task_id", flat=True))
    return {(pid, task_id) for pid, task_id in in_hand if pid not in busy and task_id in waiting}


def time_to_stop() -> timedelta:
    """How long a process has to end a task that it must stop, before it is killed."""
    return pace.lease() / 2


def is_held_by_another(task_id: uuid.UUID, worker: str, survivors: Collection[int]) -> bool:
    """Whether a process that died had only a repeat of the task's message."""
    running = (model.objects.filter(task_id=task_id, stage=Stage.RUNNING) for model in WORK_MODELS)
    holders = [holder for rows in running for holder in rows.values_list("worker", "pid")]
    return bool(holders) and all(name != worker or pid in survivors for name, pid in holders)


def overdue_processes(worker: str, executing: Mapping[int, Collection[uuid.UUID]], now: datetime) -> set[int]:
    """The processes that go on with a task long after they were told to stop."""
    limit = now - time_to_stop()
    task_ids = [task_id for of_process in executing.values() for task_id in of_process]
    runs = Run.objects.filter(task_id__in=task_ids, worker=worker, stage__in=[Stage.RUNNING, Stage.DONE])
    parts = Part.objects.filter(stage=Stage.RUNNING, worker=worker, task_id__in=task_ids)
    deadlines = [
        *runs.filter(stage=Stage.RUNNING).values_list("pid", "task_id", "timeout_at", "cancel_at"),
        *parts.values_list("pid", "task_id", "run__timeout_at", "run__cancel_at"),
    ]
    with_lease = {(pid, task_id) for pid, task_id, *_ in deadlines}
    lost = runs.filter(status=Status.LOST, finished_at__lt=limit).values_list("pid", "task_id")
    overdue = [(pid, task_id) for pid, task_id, *times in deadlines if any(time and time < limit for time in times)]
    overdue += [holder for holder in lost if holder not in with_lease]
    return {pid for pid, task_id in overdue if pid and task_id in executing.get(pid, ())}


def stop_order(claim: Claim) -> StopOrder | None:
    """Whether claimed work has been cancelled, or given up for lost."""
    work: Work = claim.work
    path = "run__" if claim.part else ""
    held = type(work).objects.filter(pk=work.id, stage=Stage.RUNNING, claim=work.claim)
    for cancel_at, reason in held.values_list(f"{path}cancel_at", f"{path}reason"):
        if cancel_at is None:
            return None
        return StopOrder(Outcome(Status.CANCELLED, reason=reason), (cancel_at - database.now()).total_seconds())
    return StopOrder(Outcome(Status.CANCELLED, reason="stopped, since its lease was gone"), 0)


def _work_of(task_ids: Collection[uuid.UUID]) -> tuple[QuerySet[Run], QuerySet[Part]]:
    """What the messages with these ids announce."""
    return Run.objects.filter(task_id__in=task_ids), Part.objects.filter(id__in=task_ids)
