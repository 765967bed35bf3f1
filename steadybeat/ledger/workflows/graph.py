"""Reads the graph of a workflow's run."""

from steadybeat.executors.text import storable_text, suggestion
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Run, Step


def steps_of(workflow: Run) -> list[Step]:
    """Each after those that it depends on, with its `job` and its latest `run`, which is None until it is released.

    A run that is no workflow's, or has not started, has none.
    """
    if workflow.steps_left is None:
        return []
    steps = Step.objects.filter(workflow_id=workflow.id).select_related("job", "run")
    return list(steps.order_by("position"))


def workflow_of(run: Run) -> Run | None:
    """The workflow's run that this is a step of, with its `job`."""
    of_step = Step.objects.filter(pk=run.step_id).values("workflow_id") if run.step_id else None
    return None if of_step is None else Run.objects.filter(pk__in=of_step).select_related("job").first()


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
