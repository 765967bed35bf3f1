"""What a workflow's run takes over from earlier attempts: the steps that succeeded, and the others' parts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from steadybeat.executors.jobs.steps import RunIf, StepSpec
from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger.models import Job, Run, Step
from steadybeat.ledger.on_demand import attempts
from steadybeat.ledger.transaction import Transaction
from steadybeat.ledger.workflows import advancing


class _Plan(NamedTuple):
    """By the steps' names. Any other step runs again, and keeps the parts that have succeeded."""

    marked: dict[str, Outcome]
    kept: set[str]
    """These keep their earlier run."""
    repeated: set[str]
    """These start from nothing."""


def continue_earlier_attempt(txn: Transaction, job: Job, workflow: Run, graph: Sequence[Step]) -> None:
    """Takes the new steps in their order, before any is released."""
    others = attempts.of(workflow)
    if not (last := attempts.last_with_progress(others.exclude(pk=workflow.id))):
        return
    found = Step.objects.filter(workflow_id=last.id).select_related("run", "job")
    columns = ("name", "series", "attempts", "earlier_run", "run__status", "run__cause", "job__executor")
    earlier = {step.name: step for step in found.only(*columns)}
    with_parts = Run.objects.filter(step_id__in=[step.id for step in earlier.values()], mapping__isnull=False)
    last_with_parts = dict(with_parts.order_by("attempt").values_list("step_id", "id"))
    specs = job.policy.steps
    plan = _plan(graph, specs, earlier, attempts.requests_since(others, last))
    for step in graph:
        if not (before := earlier.get(step.name)):
            continue
        step.series = before.series
        step.attempts = before.attempts
        if step.name in plan.marked:
            advancing.open_marked(txn, workflow, step, Job.objects.get(pk=step.job_id), plan.marked[step.name])
            step.is_carried = True
        elif step.name in plan.kept:
            step.is_carried = True
            step.run_id = before.run_id
            step.earlier_run = before.run_id
        elif step.name not in plan.repeated and before.job.executor == specs[step.name].executor:
            step.earlier_run = last_with_parts.get(before.id, before.earlier_run)


def _plan(
    graph: Sequence[Step],
    specs: Mapping[str, StepSpec],
    earlier: Mapping[str, Step],
    requests: Sequence[attempts.Request],
) -> _Plan:
    repeated, marked = _asked_for(graph, requests)
    undone = {step.name for step in graph if not _is_done(earlier.get(step.name))} - marked.keys()
    if repeated or undone:  # An attempt that only records a mark has no use for a lock.
        repeated |= {name for name, spec in specs.items() if spec.repeat}
    approved = [
        step
        for step in graph
        if specs[step.name].approval and step.name not in repeated and _has_succeeded(earlier.get(step.name))
    ]
    kept = set()
    anew = 0  # One bit for each step that may run in this attempt.
    for step in graph:
        before = earlier.get(step.name)
        # A clean-up or a failure's handler has dealt only with the work that came before it.
        is_handler = step.run_if != RunIf.SUCCEEDED and specs[step.name].repeat is None
        if is_handler and (_has_succeeded(before) or step.name in marked) and step.has_ancestor_among(anew):
            repeated.add(step.name)
            marked.pop(step.name, None)
        if before and step.name in marked:
            continue
        may_be_kept = before and (_has_succeeded(before) or _was_approved_without(step, before, approved))
        if may_be_kept and step.name not in repeated:
            kept.add(step.name)
        elif not _was_not_needed(before):
            anew |= 1 << step.position
    return _Plan(marked, kept, repeated)


def _is_done(step: Step | None) -> bool:
    return _has_succeeded(step) or _was_not_needed(step)


def _was_not_needed(step: Step | None) -> bool:
    """Such a step runs this time only if one before it does."""
    return bool(step and step.run and step.run.cause == Cause.NOT_NEEDED)


def _has_succeeded(step: Step | None) -> bool:
    return bool(step and step.run and step.run.status == Status.SUCCEEDED)


def _was_approved_without(step: Step, before: Step, approved: Sequence[Step]) -> bool:
    """If such a step ran now, later ones would use a result that the approver never saw."""
    run = before.run
    was_passed_over = run and (run.cause == Cause.CONDITION or (step.optional and run.status != Status.SKIPPED))
    return bool(was_passed_over) and any(approval.has_ancestor(step.position) for approval in approved)


def _asked_for(graph: Sequence[Step], requests: Sequence[attempts.Request]) -> tuple[set[str], dict[str, Outcome]]:
    """The steps to repeat whatever became of them, and the outcome of each marked one."""
    repeated: set[str] = set()
    marked: dict[str, Outcome] = {}
    for request in requests:
        first = next((step for step in graph if step.name == request.get("from_step")), None)
        for step in graph:
            if request.get("everything") or step is first or (first and step.has_ancestor(first.position)):
                repeated.add(step.name)
                marked.pop(step.name, None)
        if name := request.get("marked_step"):
            marked[name] = Outcome(Status.SUCCEEDED, request.get("output"), request["reason"], cause=Cause.MARKED)
    return repeated, marked
