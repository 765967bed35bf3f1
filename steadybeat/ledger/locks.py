"""Named locks, which keep the runs of different jobs apart."""

from django.db import IntegrityError

from steadybeat.ledger import database
from steadybeat.ledger.models import Job, Lock, Run, Stage
from steadybeat.ledger.transaction import Transaction

WAITERS_CONSIDERED = 1000


def acquire(txn: Transaction, job: Job, run: Run) -> bool:
    """Take all of the job's locks or none. A blocked run leaves its worker, and is sent again later."""
    names = sorted(set(job.policy.locks))
    if not names:
        return True
    # Those who came first go first, or a fast job would starve the rest.
    wanted = {name for waiter, wants in _waiters() if waiter.id < run.id for name in wants}
    blocking = [name for name in names if name in wanted] or _insert(names, run)
    if blocking:
        run.stage, run.due_at, run.sends = Stage.BLOCKED, txn.now, 0
        run.reason = f'waiting for the lock "{blocking[0]}"'
    run.holds_locks = not blocking
    return run.holds_locks


def wake_waiters() -> None:
    """Put blocked runs whose locks are free back into the outbox, oldest first."""
    if not (waiters := _waiters()):
        return
    taken = set(Lock.objects.values_list("name", flat=True))
    for run, wants in waiters:
        if taken.isdisjoint(wants):
            Run.objects.filter(pk=run.id, stage=Stage.BLOCKED).update(stage=Stage.UNSENT, due_at=database.now())
        taken.update(wants)


def _waiters() -> list[tuple[Run, tuple[str, ...]]]:
    blocked = Run.objects.filter(stage=Stage.BLOCKED).select_related("job").only("job__policy_json").order_by("id")
    return [(run, run.job.policy.locks) for run in blocked[:WAITERS_CONSIDERED]]


def _insert(names: list[str], run: Run) -> list[str]:
    """Returns the locks that others hold."""
    try:
        with database.atomic():
            Lock.objects.bulk_create(Lock(name=name, run_id=run.id) for name in names)
    except IntegrityError:
        return list(Lock.objects.filter(name__in=names).values_list("name", flat=True)) or names
    return []
