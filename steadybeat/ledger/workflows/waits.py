"""Steps that only wait. Their runs are in the stage `waiting`, and hold no worker."""

from steadybeat.executors.jobs.steps import Wait
from steadybeat.executors.outcome import Cause, Outcome
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction
from steadybeat.schedules import format_duration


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
    Transition.WAIT.apply(run, run.timeout_at)
    return None
