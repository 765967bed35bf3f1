"""What a workflow's run takes over from earlier attempts: the steps that succeeded, and the others' parts."""

from collections.abc import Sequence

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger.models import Job, Run, Step
from steadybeat.ledger.on_demand import attempts
from steadybeat.ledger.transaction import Transaction
from steadybeat.ledger.workflows import advancing


def continue_earlier_attempt(txn: Transaction, job: Job, workflow: Run, graph: Sequence[Step]) -> None:
    """Takes the new steps in their order, before any is released."""
    others = attempts.of(workflow)
    if not (last := attempts.last_with_progress(others.exclude(pk=workflow.id))):
        return
    repeated, marked = _asked_for(graph, attempts.requests_since(others, last))
    found = Step.objects.filter(workflow_id=last.id).select_related("run", "job")
    columns = ("name", "series", "attempts", "earlier_run", "run__status", "job__executor")
    earlier = {step.name: step for step in found.only(*columns)}
    with_parts = Run.objects.filter(step_id__in=[step.id for step in earlier.values()], mapping__isnull=False)
    last_with_parts = dict(with_parts.order_by("attempt").values_list("step_id", "id"))
    for step in graph:
        if not (before := earlier.get(step.name)):
            continue
        step.series = before.series
        step.attempts = before.attempts
        if step.name in marked:
            mark = Outcome(Status.SUCCEEDED, reason=marked[step.name], cause=Cause.MARKED)
            advancing.open_marked(txn, workflow, step, Job.objects.get(pk=step.job_id), mark)
            step.is_carried = True
        elif step.name in repeated:
            continue
        elif before.run and before.run.status == Status.SUCCEEDED:
            step.is_carried = True
            step.run_id = before.run_id
            step.earlier_run = before.run_id
        elif before.job.executor == job.policy.steps[step.name].executor:
            step.earlier_run = last_with_parts.get(before.id, before.earlier_run)


def _asked_for(graph: Sequence[Step], requests: Sequence[attempts.Request]) -> tuple[set[str], dict[str, str]]:
    """The steps to repeat whatever became of them, and the reason for each marked one."""
    repeated: set[str] = set()
    marked: dict[str, str] = {}
    for request in requests:
        first = next((step for step in graph if step.name == request.get("from_step")), None)
        for step in graph:
            if request.get("everything") or step is first or (first and step.has_ancestor(first.position)):
                repeated.add(step.name)
                marked.pop(step.name, None)
        if name := request.get("marked_step"):
            marked[name] = request["reason"]
    return repeated, marked
