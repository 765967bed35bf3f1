"""Moves an enqueued run from its line to the stages that all runs share, and back."""

from steadybeat.config import raw_option
from steadybeat.executors.jobs.policy import AlertRules
from steadybeat.ledger.models import Job, Run, Stage, Status
from steadybeat.ledger.models.run import CLAIMABLE
from steadybeat.ledger.runs import creation, places
from steadybeat.ledger.runs.stages import Transition
from steadybeat.ledger.transaction import Transaction


def needs_job_lock(job: Job) -> bool:
    """Whether the job's enqueued runs are counted in its row, from leaving their line until they end."""
    return job.is_plain_task or job.is_followed or not job.policy.runs_side_by_side or _alerts_on_output(job)


def _alerts_on_output(job: Job) -> bool:
    """That rule looks at each run's end, and a run that ends without its job's lock sends no signal of its own."""
    is_on = job.policy.alerts.on_output
    if is_on is None and (default := raw_option("ALERT_ON_OUTPUT")):
        is_on = AlertRules(on_output=default).on_output
    return bool(is_on)


def admit(txn: Transaction, job: Job, run: Run) -> None:
    """Take a locked run out of its line, which stays closed until the run starts. It may have to wait for its turn."""
    assert run.line
    Transition.LEAVE_LINE.apply(run, txn.now)
    run.line = -run.line
    run.ready_at = min(run.ready_at, txn.now)  # The caller only estimated the time.
    if needs_job_lock(job):
        take_turn(txn, job, run)


def take_turn(txn: Transaction, job: Job, run: Run) -> bool:
    """Count the run in its locked job. False if it must now wait for its turn."""
    if must_wait := bool(job.unfinished and not job.policy.runs_side_by_side):
        wait_for_turn(txn, job, run)
    creation.count_as_unfinished(job, run)
    return not must_wait


def wait_for_turn(txn: Transaction, job: Job, run: Run) -> None:
    """It keeps no place, since the run that has the turn may need that in order to start."""
    places.release(txn, run)
    creation.hold(txn, job, run)


def give_up_turn(txn: Transaction, job: Job, run: Run) -> None:
    """For a run that waits for its own tenant's rate, which other tenants' runs need not wait for."""
    creation.stop_counting(job, run)
    run.in_job_counts = False
    creation.give_turns(txn, job)


def put_back(txn: Transaction, job: Job, run: Run) -> None:
    """For a run whose job was paused, or whose start was moved, after it had left its line."""
    places.release(txn, run)
    creation.stop_counting(job, run)
    run.in_job_counts = False
    Transition.DELAY.apply(run, run.ready_at)
    run.line = None
    run.sends = 0
    run.clear_reason()
    creation.give_turns(txn, job)


def count_admitted(txn: Transaction, job: Job) -> None:
    """A locked job's runs are to take turns from now on, so later ones must wait for those that are under way."""
    stages = ", ".join(f"'{stage}'" for stage in (Stage.BLOCKED, *CLAIMABLE))
    for under_way in (f"status = '{Status.RUNNING}'", f"stage IN ({stages})"):
        for run in txn.lock(Run, f"{under_way} AND job_id + 0 = %s AND NOT in_job_counts ORDER BY id", [job.pk]):
            if not run.in_job_counts:
                creation.count_as_unfinished(job, run)
