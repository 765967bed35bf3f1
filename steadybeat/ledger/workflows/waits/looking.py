"""Begins the wait of a step without a body, and looks whether it is over."""

from steadybeat.executors.jobs.steps import Wait
from steadybeat.executors.outcome import SUCCESS, Cause, Outcome
from steadybeat.ledger import signals
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction
from steadybeat.ledger.workflows.waits import event_waits, job_waits, wakeups
from steadybeat.schedules import format_duration


def subject_of(wait: Wait) -> str | None:
    """The `awaits` of the step's job."""
    if not (awaited := wait.wait_for):
        return None
    return wakeups.JOB + awaited.job if awaited.job else f"{wakeups.EVENT}{awaited.event}"


def begin(txn: Transaction, workflow: Run, job: Job, run: Run) -> Outcome | None:
    """Make a new run wait. If what it waits for has come already, return its outcome instead."""
    wait = Wait.model_validate(job.settings)
    run.started_at = txn.now
    if wait.sleep:
        Transition.WAIT.apply(run, txn.now + wait.sleep)
        run.set_reason(Cause.SLEEPING, f"sleeping for {format_duration(wait.sleep)}")
        return None
    assert job.policy.timeout
    run.timeout_at = txn.now + job.policy.timeout
    if awaited := wait.wait_for:
        outcome = job_waits.begin(txn, job, run) if awaited.job else event_waits.begin(txn, workflow, job, run)
        if outcome:
            return outcome
    Transition.WAIT.apply(run, run.timeout_at)
    if wait.approval:
        run.set_reason(Cause.WAITING_FOR_APPROVAL, f'waiting for approval by "{wait.approval}"')
        txn.send_signal(signals.approval_requested, job, run=run, workflow=workflow)
    return None


def look(txn: Transaction, job: Job, run: Run) -> Outcome | None:
    """The outcome of a locked, waiting run, if what it waits for has come in time."""
    match run.cause:
        case Cause.SLEEPING if run.due_at <= txn.now:
            return SUCCESS
        case Cause.WAITING_FOR_EVENT:
            return event_waits.take(txn, job, run)
        case Cause.WAITING_FOR_JOB:
            return job_waits.look(job, run)
    return None
