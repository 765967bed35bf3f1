"""Work whose lease has run out. While no beat or worker is left to record it as lost, its status stays `running`."""

import uuid
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import Max, QuerySet

from steadybeat.ledger import nodes
from steadybeat.ledger.models import Part, Run, Stage, Status, Step
from steadybeat.ledger.upkeep import due


class Workerless:
    """Create one for each page or listing. While no lease has run out, it takes one query at most."""

    def __init__(self, now: datetime) -> None:
        self._now = now

    def since(self, work: Any) -> datetime | None:
        """When the worker of a run, a part or a step's outline last reported, if that worker is gone."""
        if work.status != Status.RUNNING or not (lease_end := self._lease_ends.get(work.id)):
            return None
        reported_at = lease_end - nodes.lease()
        return max(reported_at, work.started_at or reported_at)

    def end_of(self, work: Any) -> datetime:
        """Up to when it is known to have lasted."""
        return work.finished_at or self.since(work) or self._now

    def runs(self) -> QuerySet[Run]:
        return Run.objects.filter(pk__in=self._lease_ends)

    @cached_property
    def _lease_ends(self) -> dict[uuid.UUID, datetime]:
        """Also for a run with parts or steps, if some of those have lost their worker and no other has one."""
        if not due.any_of(*(due.is_due(model, stage=Stage.RUNNING) for model in (Run, Part))):
            return {}
        parts = Part.objects.filter(stage=Stage.RUNNING)
        ends: dict[uuid.UUID, datetime] = dict(parts.values_list("run_id").annotate(Max("due_at")))
        ends |= dict(Run.objects.filter(stage=Stage.RUNNING).values_list("id", "due_at"))
        under_way = Run.objects.filter(stage__in=[Stage.RUNNING, Stage.SPREAD])
        steps = Step.objects.filter(pk__in=under_way.exclude(step_id=None).values("step_id"))
        for workflow_id, run_id in steps.values_list("workflow_id", "run_id"):
            if run_id and (end := ends.get(run_id)):
                ends[workflow_id] = max(end, ends.get(workflow_id, end))
        ends |= dict(parts.values_list("id", "due_at"))
        return {pk: end for pk, end in ends.items() if end <= self._now}
