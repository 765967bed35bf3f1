"""Reads the graph of a workflow's run."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from steadybeat.executors.text import storable_text, suggestion
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Job, Run, Step

PENDING = "pending"
"""The status of a step that has not been released, and so has no run."""
_OF_RUN = ("attempt", "cause", "reason", "started_at", "finished_at")


class Outline(NamedTuple):
    """A step and its latest run, without what is large."""

    name: str
    status: str
    is_carried: bool
    id: uuid.UUID | None
    attempt: int | None
    cause: str | None
    reason: str | None
    started_at: datetime | None
    finished_at: datetime | None


class Membership(NamedTuple):
    """What a step's run belongs to."""

    step: str
    workflow: str
    workflow_run: uuid.UUID


def steps_of(workflow: Run, *, without: Sequence[str] = ()) -> list[Step]:
    """Each after those that it depends on, with its `job` and its latest `run`, which is None until it is released.

    A run that is no workflow's, or has not started, has none. `without` names columns of the runs.
    """
    if workflow.steps_left is None:
        return []
    steps = Step.objects.filter(workflow_id=workflow.id).select_related("job", "run")
    return list(steps.defer(*(f"run__{name}" for name in without)).order_by("position"))


def workflow_of(run: Run) -> Run | None:
    """The workflow's run that this is a step of, with its `job`."""
    if not run.step_id:
        return None
    for steps in (Step.objects.filter(pk=run.step_id), Step.objects.filter(earlier_run=run.id)):
        # The first may have been pruned, while a later attempt still carries the run.
        if workflow := Run.objects.filter(pk__in=steps.values("workflow_id")).select_related("job").first():
            return workflow
    return None


def step_named(workflow: Run, name: str) -> Step:
    """With its `job` and its latest `run`."""
    name = storable_text(name)[:255]
    steps = Step.objects.filter(workflow_id=workflow.id)
    if step := steps.filter(name=name).select_related("job", "run").first():
        return step
    if not (names := list(steps.values_list("name", flat=True))):
        why = "it has not started" if workflow.job.is_workflow else f'"{workflow.job.label}" is not a workflow'
        raise NotFoundError(f"run {workflow.id} has no steps: {why}")
    raise NotFoundError(f'run {workflow.id} has no step "{name}"' + suggestion(name, names))


def outlines(runs: Iterable[Run]) -> Mapping[uuid.UUID, list[Outline]]:
    """The steps of those runs that have any, by the run's id, in one query."""
    steps = Step.objects.filter(workflow_id__in=[run.id for run in runs if run.steps_left is not None])
    columns = ("workflow_id", "name", "run__status", "is_carried", "run_id", *(f"run__{name}" for name in _OF_RUN))
    found = defaultdict(list)
    for workflow_id, name, status, *rest in steps.order_by("workflow_id", "position").values_list(*columns):
        found[workflow_id].append(Outline(name, status or PENDING, *rest))
    return dict(found)


def memberships(runs: Iterable[Run]) -> Mapping[uuid.UUID | None, Membership]:
    """For those runs that are steps, by their `step_id`, in one query."""
    steps = Step.objects.filter(pk__in={run.step_id for run in runs if run.step_id})
    rows = steps.values_list("id", "name", "workflow__job__name", "workflow_id")
    return {pk: Membership(name, Job(name=job).label, run_id) for pk, name, job, run_id in rows}


def first_failure(workflow: Run) -> Run | None:
    """The run of the first step that has failed the workflow."""
    if workflow.steps_left is None:
        return None
    steps = Step.objects.filter(workflow_id=workflow.id, fails_workflow=True).order_by("ended_at", "position")
    return step.run if (step := steps.select_related("run").defer("run__output").first()) else None
