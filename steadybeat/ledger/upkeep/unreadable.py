"""Flags the jobs whose stored policy this version cannot read, and clears the flags that an older version has set."""

from django.db.models import Q

from steadybeat.ledger import signals
from steadybeat.ledger.models import Cause, Job
from steadybeat.ledger.runs import next_slot
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.upkeep import edits

POLICIES_AT_ONCE = 200


def review_policies() -> None:
    current = Job.objects.filter(retired_at=None)
    stored = current.filter(problem="").order_by().values_list("policy_json", flat=True).distinct()
    unreadable = [policy for policy in stored if Job(policy_json=policy).policy_error][:POLICIES_AT_ONCE]
    candidates = current.filter(Q(problem="", policy_json__in=unreadable) | Q(problem_cause=Cause.UNREADABLE_POLICY))
    for job in candidates.only("policy_json", "problem"):
        if bool(job.policy_error) != bool(job.problem):
            review(job.pk)


def review(job_id: int) -> None:
    with transaction() as txn:
        if job := txn.lock_job(job_id):
            update_flag(txn, job)


def update_flag(txn: Transaction, job: Job) -> None:
    if job.policy_error and not job.problem:
        next_slot.flag(txn, job, job.policy_error)
    elif job.problem_cause == Cause.UNREADABLE_POLICY and not job.policy_error:
        job.set_problem("")
        next_slot.plan_from_now(txn, job)
        edits.record(txn, job)
        txn.send_signal(signals.job_changed, job, action="updated")
