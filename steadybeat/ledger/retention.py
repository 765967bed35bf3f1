"""How long a job keeps its finished runs, and when they are due for pruning."""

from datetime import datetime, timedelta

from steadybeat.executors.jobs.policy import Policy
from steadybeat.ledger.models import Job

ALWAYS_KEPT = 10
"""`keep_runs` spares this many results."""
ENQUEUED_KEPT_FOR = timedelta(days=7)
KEPT_FOR_WAITERS = timedelta(seconds=60)
"""A finished run is not pruned sooner, so that callers who wait for its result can read it."""
_LONGEST = timedelta(days=365_000)
"""Longer times would overflow a date."""
_DEFAULT_COUNT = Policy.model_fields["keep_runs"].default


def age_limit(policy: Policy, *, enqueued: bool) -> timedelta | None:
    """How long after its end a run is kept. None if its age does not matter."""
    if policy.keep_for:
        return min(max(policy.keep_for, KEPT_FOR_WAITERS), _LONGEST)
    return ENQUEUED_KEPT_FOR if enqueued and policy.keep_runs != "all" else None


def count_limit(policy: Policy) -> int | None:
    """How many runs of each kind are kept, apart from enqueued ones. `keep_for` replaces the default."""
    if policy.keep_runs == "all" or (policy.keep_for and policy.keep_runs == _DEFAULT_COUNT):
        return None
    return policy.keep_runs


def count_finished(job: Job, now: datetime, count: int = 1, *, enqueued: bool) -> None:
    """Count runs of a locked job that have ended, and plan its pruning."""
    if job.workflow_id:  # A step's runs are pruned with their workflow.
        return
    job.finished_kept += count
    keep = None if enqueued else count_limit(job.policy)
    is_over = keep is not None and job.finished_kept > max(keep, ALWAYS_KEPT)
    if wait := KEPT_FOR_WAITERS if is_over else age_limit(job.policy, enqueued=enqueued):
        job.prune_at = min(now + wait, job.prune_at or now + wait)
