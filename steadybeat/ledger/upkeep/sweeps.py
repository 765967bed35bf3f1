"""Deletes what belongs to runs, in bounded batches: parts that are not needed, and all that a pruned run has left."""

import uuid
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, LogLine, Part, PartSweep, Run, Stage, Status, Step
from steadybeat.ledger.on_demand import kept_parts
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.workflows import step_jobs

BATCH = 1000
SWEEPS_AT_ONCE = 50
STEPS_AT_ONCE = 500
POSTPONED_BY = timedelta(hours=1)


def sweep() -> bool:
    """One round. True if there may be more."""
    due = list(PartSweep.objects.filter(due_at__lte=database.now()).order_by("due_at")[:SWEEPS_AT_ONCE])
    pruned = [each for each in due if each.status == PartSweep.PRUNED]
    if pruned and not _sweep_pruned([each.run_id for each in pruned]):
        PartSweep.objects.filter(pk__in=[each.pk for each in pruned], due_at__lte=database.now()).delete()
    for each in due:
        if each not in pruned:
            if _sweep_parts(each):
                return True
            each.delete()
    return bool(due)


def delete_dependants(runs: Sequence[Run]) -> bool:
    """Their logs and parts. True if some may be left."""
    more = delete_some(LogLine.objects.filter(run_id__in=[run.id for run in runs if run.log_size]))
    return delete_some(Part.objects.filter(run_id__in=[run.id for run in runs if run.levels is not None])) or more


def delete_some(rows: QuerySet[Any]) -> bool:
    """True if some may be left."""
    ids = list(rows.values_list("pk", flat=True)[:BATCH])
    rows.model.objects.filter(pk__in=ids).delete()
    return len(ids) == BATCH


def _sweep_parts(due: PartSweep) -> bool:
    parts = Part.objects.filter(run_id=due.run_id, status=due.status)
    if due.status != Status.QUEUED:
        return delete_some(parts.filter(stage=Stage.DONE))
    if Run.objects.filter(pk=due.run_id, mapping__isnull=False).exists():
        # Another attempt can take over the held parts. The blocked ones were mapped by a part that then failed.
        return kept_parts.cancel_unreleased(due.run_id) or delete_some(parts.filter(stage=Stage.BLOCKED))
    return delete_some(parts.filter(stage__in=[Stage.HELD, Stage.BLOCKED]))


def _sweep_pruned(run_ids: list[uuid.UUID]) -> bool:
    """True if anything may be left."""
    more = False
    for model in (LogLine, Part):
        more |= delete_some(model.objects.filter(run_id__in=run_ids))
    steps = list(
        Step.objects.filter(workflow_id__in=run_ids).only("workflow_id", "job_id", "earlier_run")[:STEPS_AT_ONCE]
    )
    if steps and not _delete_runs_of(steps):
        _delete_steps(steps)
    return more or bool(steps)


def _delete_runs_of(steps: list[Step]) -> bool:
    """All but those that a step of a workflow which is not pruned has taken over. True if some may be left."""
    unpruned = Step.objects.filter(Exists(Run.objects.filter(pk=OuterRef("workflow_id"))))
    unneeded = Run.objects.exclude(Exists(unpruned.filter(earlier_run=OuterRef("pk")))).only(
        "stage", "step_id", "log_size", "levels"
    )
    own = unneeded.filter(step_id__in=[step.id for step in steps])
    # A run that was taken over goes with its own step, unless that is pruned too.
    inherited = unneeded.filter(pk__in=[step.earlier_run for step in steps if step.earlier_run])
    inherited = inherited.exclude(Exists(unpruned.filter(pk=OuterRef("step_id"))))
    runs = [*own[:BATCH], *inherited]
    if reopened := {run.step_id for run in runs if run.stage != Stage.DONE}:
        # A plain task that was recorded as `sent` has reached a worker after all.
        later = PartSweep.objects.filter(run_id__in={step.workflow_id for step in steps if step.id in reopened})
        if later.update(due_at=database.now() + POSTPONED_BY):
            return True
    if delete_dependants(runs):
        return True
    Run.objects.filter(pk__in=[run.id for run in runs]).delete()
    return len(runs) >= BATCH


def _delete_steps(steps: list[Step]) -> None:
    """With the hidden jobs that only they have used."""
    workflow_ids = dict(Job.objects.filter(pk__in={step.job_id for step in steps}).values_list("pk", "workflow_id"))
    for workflow_id in {workflow_ids.get(step.job_id) for step in steps}:
        with transaction() as txn:
            workflow = txn.lock_job(workflow_id) if workflow_id else None
            own = [step.id for step in steps if workflow_ids.get(step.job_id) == workflow_id]
            Step.objects.filter(pk__in=own).delete()
            if workflow:
                step_jobs.delete_unused(txn, workflow)
