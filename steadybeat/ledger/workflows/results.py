"""The outcome of a workflow whose steps have all ended."""

from dataclasses import replace

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger.models import Run, Step

_VERBS = {Status.FAILED: "failed", Status.SENT: "has an unknown outcome"}


def was_refused(workflow: Run) -> bool:
    return Step.objects.filter(workflow_id=workflow.id, fails_workflow=True, run__cause=Cause.REFUSED).exists()


def outcome_of(workflow: Run, stop: Outcome | None) -> Outcome:
    """`stop` is the outcome of its cancel or timeout, if it had one. That counts only if it has hit a step."""
    steps = Step.objects.filter(workflow_id=workflow.id).order_by("ended_at", "position")
    failures = list(steps.filter(fails_workflow=True).values_list("name", "run_id"))
    if not failures:
        last = steps.filter(followers=[]).exclude(run__output=None).order_by("position")
        return Outcome(Status.SUCCEEDED, dict(last.values_list("name", "run__output")) or None).storable()
    name, run_id = failures[0]
    first = Run.objects.only("status", "reason", "error").get(pk=run_id)
    if stop and stop.status is Status.CANCELLED:
        return stop
    if stop:
        return replace(stop, reason=f'{stop.reason}, at the step "{name}"')
    more = f" (and {len(failures) - 1:,} more)" if len(failures) > 1 else ""
    verb = _VERBS.get(Status(first.status), f"was {first.status}")
    reason = f'the step "{name}" {verb}{more}: {first.reason}'
    return Outcome(Status.FAILED, reason=reason, error=first.error or reason, cause=Cause.STEP_FAILED).storable()
