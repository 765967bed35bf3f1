"""What the ledger says of the tasks that are runs or parts, in Celery's terms."""

import uuid
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from celery import states
from django import db

from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger.models import Job, Part, Run, Status, Work
from steadybeat.tasks.broker.task_states import STATES

_AT_ONCE = 500
_COLUMNS = ("task_id", "status", "attempt", "worker", "started_at", "finished_at", "reason", "error")
_TIME_FIELDS = {states.SUCCESS: "succeeded", states.FAILURE: "failed", states.REVOKED: "revoked"}


class Verdict(NamedTuple):
    work: Work
    job: Job

    @property
    def name(self) -> str:
        """As its message has it."""
        return str(self.job.executor.removeprefix(CELERY_PREFIX) if self.job.is_plain_task else self.job.label)

    @property
    def state(self) -> str | None:
        """None where the events know more: a plain task may have gone to a worker without Steadybeat."""
        if self.job.is_plain_task and self.work.status in (Status.QUEUED, Status.SENT):
            return states.RETRY if self.work.attempt > 1 and not self.work.is_finished else None
        return STATES[Status(self.work.status)]

    @property
    def fields(self) -> dict[str, Any]:
        """The attributes of Flower's task that the ledger overrules."""
        if not (state := self.state):
            return {}
        work = self.work
        fields: dict[str, Any] = {"state": state, "started": _timestamp(work.started_at)}
        fields |= {name: _timestamp(work.finished_at) if of == state else None for of, name in _TIME_FIELDS.items()}
        if state != states.RETRY:
            has_gone_wrong = state in states.PROPAGATE_STATES
            fields["exception"] = f"{work.status}: {work.reason}" if has_gone_wrong else None
            fields["traceback"] = (work.error or None) if state == states.FAILURE else None
        if not self.job.is_plain_task:  # Its task may have returned long before the run's end, or after other runs.
            fields["result"] = repr(work.status) if state == states.SUCCESS else None
            took = work.finished_at and work.started_at and work.finished_at - work.started_at
            fields["runtime"] = took.total_seconds() if took else None
        return fields


def read(task_ids: Collection[uuid.UUID]) -> dict[uuid.UUID, Verdict]:
    """Blocks on the database. Leaves out the tasks that are neither runs nor parts."""
    found: dict[uuid.UUID, Verdict] = {}
    remaining = iter(task_ids)
    try:
        while batch := set(islice(remaining, _AT_ONCE)):
            found.update(_read_batch(batch))
    finally:
        db.connections.close_all()
    return found


def _read_batch(ids: set[uuid.UUID]) -> Iterator[tuple[uuid.UUID, Verdict]]:
    runs = Run.objects.select_related("job").only(*_COLUMNS, "job__name", "job__executor")
    found = runs.in_bulk(ids)
    # A plain task's attempts share the first one's id, which may have been pruned. The latest counts.
    shared = [pk for pk in ids if pk not in found or found[pk].job.is_plain_task]
    attempts = runs.filter(task_id__in=shared).order_by("attempt")
    found |= {run.task_id: run for run in attempts if run.job.is_plain_task}
    yield from ((pk, Verdict(run, run.job)) for pk, run in found.items())
    parts = Part.objects.select_related("run__job").only(*_COLUMNS, "run__job__name", "run__job__executor")
    yield from ((part.id, Verdict(part, part.run.job)) for part in parts.filter(pk__in=ids - found.keys()))


def _timestamp(instant: datetime | None) -> float | None:
    return instant.timestamp() if instant else None
