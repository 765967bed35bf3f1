"""A workflow's failed steps and waiting approvals. Their alerts are the workflow's: a step has no incident."""

import shlex
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from steadybeat.alerts import incidents
from steadybeat.alerts.incidents import Event
from steadybeat.alerts.models import Rule, StepCheck
from steadybeat.alerts.rules import overdue
from steadybeat.alerts.settings import rules_of
from steadybeat.executors.outcome import UNFINISHED
from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Run, Status, Step
from steadybeat.ledger.runs import finishing
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.workflows import failed_items, graph, results

BATCH = 200
TIME_TO_END = timedelta(seconds=5)
"""A workflow that ends this soon after a step has failed is reported only by its own end."""
NAMED = 3


def on_step_finished(job: Job, run: Run, now: datetime) -> None:
    if finishing.counts_as_failure(job, run) or run.status in (Status.CANCELLED, Status.MISSED, Status.SENT):
        table = sql.table(StepCheck)
        table.insert([table.new(run_id=run.id, job_id=job.workflow_id, due_at=now + TIME_TO_END)], skip_duplicates=True)


def on_approval_requested(job: Job, run: Run, workflow: Run, now: datetime, **_: Any) -> None:
    """A notice without an incident, so it needs no lock on the workflow's job, and reaches no pager."""
    for of_workflow in sql.select(Job, "id", [workflow.job_id]):
        if rules_of(of_workflow).enabled:
            name = job.label.removeprefix(f"{of_workflow.label}/")
            until = f"{run.due_at.astimezone(job.zone):%Y-%m-%d %H:%M %Z}"
            summary = (
                f'The step "{name}" is {run.reason}, until {until}. '
                f"To approve: steadybeat approve {workflow.id} {shlex.quote(name)}"
            )
            incidents.enqueue_alert(None, of_workflow, Event.for_step(Rule.APPROVAL, summary, workflow, run.id), now)


def sweep() -> bool:
    """Report the workflows that go on although a step has failed. True if there may be more."""
    checks = list(StepCheck.objects.filter(due_at__lte=database.now()).order_by("due_at")[:BATCH])
    job_ids = {check.job_id for check in checks}
    with transaction() as txn:
        jobs = overdue.lock_jobs(txn, job_ids)
        busy = set(Job.objects.filter(pk__in=job_ids - jobs.keys()).values_list("pk", flat=True))
        due = StepCheck.objects.filter(pk__in=[check.pk for check in checks if check.job_id not in busy])
        runs = Run.objects.filter(pk__in=list(due.values_list("pk", flat=True))).defer("output")
        for step, run in _one_for_each_workflow(list(runs.order_by("id"))):
            if (job := jobs.get(step.workflow.job_id)) and (again_at := _check(job, step, run, txn.now)):
                due.filter(pk=run.id).update(due_at=again_at)
        due.filter(due_at__lte=txn.now).delete()
    return len(checks) == BATCH and not busy


def with_failed_step(event: Event, step_run: Run) -> Event:
    """Adds the link to a step's run and, if it has mapped parts, the first items that failed."""
    return event._replace(step_run_id=step_run.id, summary=failed_items.added_to(event.summary, step_run))


def steps_under_way(workflow: Run) -> str:
    """Such as `"post" (running), "signoff" (waiting for approval)`, or "" if there are none."""
    steps = [step for step in graph.outlines([workflow]).get(workflow.id, ()) if step.status in UNFINISHED]
    more = f" and {len(steps) - NAMED:,} more" if len(steps) > NAMED else ""
    return ", ".join(f'"{step.name}" ({step.reason or step.status})' for step in steps[:NAMED]) + more


def _one_for_each_workflow(runs: Sequence[Run]) -> list[tuple[Step, Run]]:
    """Of these runs, those that put an unfinished workflow in trouble, with their steps."""
    of_runs = Step.objects.filter(pk__in=[run.step_id for run in runs if run.step_id], workflow__finished_at=None)
    steps: dict[Any, Step] = of_runs.filter(workflow__cancel_at=None).select_related("workflow").in_bulk()
    found = {}
    for run in runs:
        step = steps.get(run.step_id)
        if step and (step.fails_workflow or (run.retried and not (step.ended_at or step.optional))):
            found[step.workflow_id] = step, run
    return list(found.values())


def _check(job: Job, step: Step, run: Run, now: datetime) -> datetime | None:
    """Returns when to look again, if it is too early to say."""
    rules = rules_of(job)
    workflow = step.workflow
    if not rules.enabled or job.retired_at:
        return None
    retry = job.policy.retry
    # An attempt that will be retried raises no alert, unless its other steps hold up that retry.
    is_retried = retry.attempts != "unlimited" and retry.wait_after(workflow.retries + 1) is not None
    if is_retried and step.ended_at and now < step.ended_at + rules.overdue_after:
        return step.ended_at + rules.overdue_after
    if first := graph.first_failure(workflow):
        reason = results.outcome_of(workflow, finishing.stopped_outcome(job, workflow, now)).reason
    else:
        reason = f'the step "{step.name}" failed, and is retried without limit: {run.reason}'
    event = with_failed_step(Event.for_run(Rule.FAILED, reason, workflow), first or run)
    if first and (others := steps_under_way(workflow)):
        event = event._replace(summary=f"{event.summary}. The run goes on with {others}")
    # The workflow's own end counts the failure.
    incidents.report(job, event, now, notify=rules.failed or run.retries >= rules.consecutive_failures)
    return None
