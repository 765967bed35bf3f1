"""Ends a step and releases those that follow, in the transaction that ends the step's run."""

import uuid
from collections import deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from steadybeat.executors.jobs.steps import RunIf, parameters_for
from steadybeat.executors.outcome import SUCCESS, UNFINISHED, Cause, Outcome, Status
from steadybeat.ledger import sql
from steadybeat.ledger.models import Job, Run, Stage, Step, Trigger
from steadybeat.ledger.runs import creation
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction
from steadybeat.ledger.workflows.waits import looking

NEVER = timedelta(days=36500)

_STOPPED = Outcome(Status.SKIPPED, reason="its workflow was stopped", cause=Cause.WORKFLOW_STOPPED)
_PARENT_FAILED = Outcome(Status.SKIPPED, reason="an earlier step failed", cause=Cause.PARENT_FAILED)
_PARENT_NOT_RUN = Outcome(Status.SKIPPED, reason="an earlier step was not needed", cause=Cause.NOT_NEEDED)
_NO_FAILURE = Outcome(Status.SKIPPED, reason="no earlier step failed", cause=Cause.NOT_NEEDED)


def is_stopping(workflow: Run, now: datetime) -> bool:
    return bool(workflow.cancel_at or (workflow.timeout_at and workflow.timeout_at <= now))


def next_review(workflow: Run, now: datetime) -> datetime:
    """When a workflow that has no steps to cancel needs a look."""
    return workflow.timeout_at if workflow.timeout_at and not workflow.cancel_at else now + NEVER


def lock_workflows(txn: Transaction, runs: Iterable[Run]) -> None:
    """Before several runs are ended at once, so that two such transactions take their workflows in one order."""
    steps = Step.objects.filter(pk__in=[run.step_id for run in runs if run.step_id])
    if ids := set(steps.values_list("workflow_id", flat=True)):
        txn.lock_all(Run, ids)


def on_attempt_ended(txn: Transaction, job: Job, run: Run) -> Run | None:
    """Takes the locked job and run of a step. Returns the workflow's run, which this has locked too."""
    workflows = txn.lock(Run, Step.WORKFLOW_OF, [run.step_id])
    if not (workflows and workflows[0].stage == Stage.SPREAD):
        return None
    [workflow] = workflows
    # After a wait for the lock, the workflow may have timed out, and a join must not seem to start before its parents.
    txn.read_clock_again()
    [step] = txn.lock(Step, "id = %s", [run.step_id])
    if step.ended_at:  # A plain task may report again, after it was recorded as `sent`.
        return None
    step.attempts = max(step.attempts, run.attempt)
    if following := _attempt_under_way(txn, job, run):
        step.run_id = following
        if is_stopping(workflow, txn.now):
            Transition.REVIEW_STEPS.apply(workflow, txn.now)
        return None
    decisive = _first_failed_message(run) if job.is_plain_task else None
    step.run_id = (decisive or run).id
    release(txn, workflow, _end(txn, workflow, step, (decisive or run).status, (decisive or run).cause))
    return workflow


def release(txn: Transaction, workflow: Run, ready: Iterable[Step]) -> None:
    """Start or skip steps whose parents have all ended. Any that ends at once releases its own followers."""
    waiting = deque(ready)
    jobs: dict[int, Job] = {}
    while waiting:
        step = waiting[0]
        if not step.is_carried and step.job_id not in jobs:
            jobs |= txn.read(Job, {each.job_id for each in waiting})
        waiting.popleft()
        if step.is_carried:
            # Its old success must not hide from its followers that a step before it has failed this time.
            skip = _why_skipped(step, is_stopped=False) if step.run_if == RunIf.SUCCEEDED else None
            passed_on = skip or SUCCESS
            waiting += _end(txn, workflow, step, passed_on.status, passed_on.cause)
        elif (run := _open(txn, workflow, step, jobs[step.job_id])).is_finished:
            waiting += _end(txn, workflow, step, run.status, run.cause)
    if not workflow.steps_left:
        Transition.REVIEW_STEPS.apply(workflow, txn.now)


def open_marked(txn: Transaction, workflow: Run, step: Step, job: Job, mark: Outcome) -> None:
    """Record the attempt that stands for an operator's mark."""
    _open(txn, workflow, step, job, mark)


def _open(txn: Transaction, workflow: Run, step: Step, job: Job, mark: Outcome | None = None) -> Run:
    """The step's job is not locked, and so does not count the run."""
    skip = None if mark else _why_skipped(step, is_stopping(workflow, txn.now))
    values: dict[str, Any] = {"attempt": step.attempts + 1} | ({"series": step.series} if step.series else {})
    run = creation.new_run(
        txn,
        job,
        Trigger.STEP,
        None,
        step_id=step.id,
        workflow_key=step.key,
        requested_for=workflow.scheduled_for or workflow.requested_at,
        parameters=parameters_for(job.executor, step.parameter_names or (), workflow.parameters or {}) or None,
        trace_parent=workflow.trace_parent,
        in_job_counts=False,
        parts_from=step.earlier_run,
        **({} if skip else values),
    )
    step.run_id = run.id
    if not skip:
        step.series = run.series
        step.attempts = run.attempt
    if outcome := mark or skip or (looking.begin(txn, workflow, job, run) if job.is_wait else None):
        Transition.RECORD.apply(run, txn.now, outcome.status)
        run.finished_at = txn.now
        run.output = outcome.output
        run.set_reason(outcome.cause, outcome.reason)
    elif not job.is_wait:
        Transition.QUEUE.apply(run, txn.now)
        creation.set_expiry(job, run)
    return run


def _why_skipped(step: Step, is_stopped: bool) -> Outcome | None:
    if step.run_if == RunIf.ALWAYS:
        return None
    if is_stopped:
        return _STOPPED
    if step.run_if == RunIf.FAILED:
        return None if step.follows_failure else _NO_FAILURE
    if step.parents_are_fine:
        return None
    return _PARENT_FAILED if step.follows_failure else _PARENT_NOT_RUN


def _end(txn: Transaction, workflow: Run, step: Step, status: str, cause: str) -> list[Step]:
    """Returns the followers that have no more parents to wait for."""
    is_fine = status == Status.SUCCEEDED or cause == Cause.CONDITION
    has_failed = not is_fine and cause not in (Cause.PARENT_FAILED, Cause.NOT_NEEDED)
    is_excused = has_failed and step.optional and not is_stopping(workflow, txn.now)
    step.ended_at = txn.now
    step.fails_workflow = has_failed and not is_excused
    assert workflow.steps_left
    workflow.steps_left -= 1
    followers = _lock_followers(txn, step)
    for follower in followers:
        follower.parents_left -= 1
        follower.parents_are_fine &= is_fine or is_excused
        follower.follows_failure |= has_failed or cause == Cause.PARENT_FAILED
    return [follower for follower in followers if not follower.parents_left]


def _lock_followers(txn: Transaction, step: Step) -> list[Step]:
    if not step.followers:
        return []
    among, positions = sql.one_of("position", step.followers)
    return txn.lock(Step, f"workflow_id = %s AND {among} ORDER BY position", [step.workflow_id, *positions])


def _attempt_under_way(txn: Transaction, job: Job, run: Run) -> uuid.UUID | None:
    """A retry or, for a plain task, any further message that it has sent under its own id."""
    if not (run.retried or job.is_plain_task):
        return None
    txn.flush()
    others = Run.objects.filter(step_id=run.step_id).order_by("id").values_list("id", "status")
    return next((pk for pk, status in others if status in UNFINISHED), None)


def _first_failed_message(run: Run) -> Run | None:
    """A plain task's last message may succeed although an earlier one has failed for good."""
    if run.attempt == 1:
        return None
    last_attempts = Run.objects.filter(step_id=run.step_id, retried=False).order_by("id").only("status", "cause")
    return next((each for each in last_attempts if each.status != Status.SUCCEEDED), None)
