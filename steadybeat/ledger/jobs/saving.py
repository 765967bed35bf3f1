"""Saves a set of jobs in one transaction, all or none. Only its own origin can change a job, once it has one."""

from collections.abc import Collection, Sequence

from django import db

from steadybeat.executors.jobs.problems import InvalidJobError, Problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger import signals
from steadybeat.ledger.errors import RefusedError, StaleEditError
from steadybeat.ledger.jobs import console_restrictions, definition, differences
from steadybeat.ledger.jobs.diff import CHUNK, Comparison, JobChange, Write, other_jobs
from steadybeat.ledger.models import EVERYTHING, Job, Origin, Scope
from steadybeat.ledger.runs import next_slot
from steadybeat.ledger.transaction import Transaction, transaction


def save_jobs(
    specs: Sequence[JobSpec],
    *,
    origin: Origin,
    owner: str = "",
    actor: str,
    prune: bool = False,
    allow_ended: bool = False,
    visible: Scope = EVERYTHING,
) -> list[JobChange]:
    """Make the stored jobs match the specs, all or none. Raises InvalidJobError with every problem.

    `prune` retires this owner's other jobs. `allow_ended` accepts a new schedule that has no time left.
    """
    restricted = specs if origin == Origin.CONSOLE else ()
    if problems := [problem for spec in restricted for problem in console_restrictions.problems(spec)]:
        raise InvalidJobError(problems)
    comparison = Comparison(origin, allow_ended, visible=visible)
    comparison.compare({owner: specs}, prune=prune)
    comparison.raise_problems()
    with transaction() as txn:
        write(txn, comparison, actor=actor)
    return list(comparison.changes.values())


def write(txn: Transaction, comparison: Comparison, *, actor: str) -> None:
    """Write the changes that a comparison found. Unchanged jobs are not locked, so they keep firing."""
    new = [each for each in comparison.writes if not each.compared_with]
    stored = [each for each in comparison.writes if each.compared_with]
    try:
        # New jobs first: nothing waits for their rows, whereas a stored job cannot fire while it is locked.
        for at in range(0, len(new), CHUNK):
            _create(txn, comparison, new[at : at + CHUNK], actor)
        for at in range(0, len(stored), CHUNK):
            _update(txn, comparison, stored[at : at + CHUNK], actor)
    except db.IntegrityError as error:
        raise RefusedError("a job of the same name was created at the same moment; nothing was saved") from error
    comparison.raise_problems()
    for owner, names in comparison.to_retire.items():
        for name in set(names) - set(_retire(txn, names, comparison.origin, owner, actor)):
            del comparison.changes[name]


def save_locked(
    txn: Transaction, comparison: Comparison, job: Job, spec: JobSpec, *, is_new: bool, actor: str
) -> JobChange:
    """Compares under the job's lock, so that of several transactions that save it at once, each succeeds in turn."""
    txn.read_clock_again()
    change = comparison.compare_job(None if is_new else job, spec, "", txn.now)
    comparison.raise_problems()
    if is_new:
        _start(txn, comparison, job, spec, actor)
    elif change.action != "unchanged":
        _redefine(txn, comparison, job, spec, "", actor)
    comparison.raise_problems()
    return change


def save_console_job(spec: JobSpec, *, actor: str, version: int | None, visible: Scope = EVERYTHING) -> JobChange:
    """Create a job (without a version), or edit the version of it that the editor read."""
    with transaction() as txn:
        if version is not None:
            check_version(txn.lock_job_named(spec.name), version)
        [change] = save_jobs([spec], origin=Origin.CONSOLE, actor=actor, visible=visible)
        if version is None and change.action != "created" and "origin" not in change.differences:
            raise InvalidJobError([Problem(spec.name, "name", "name: a job of this name exists already")])
        return change


def check_version(job: Job, version: int) -> None:
    if job.version != version:
        raise StaleEditError(f'someone else changed "{job.name}" in the meantime')


def retire_all_but(txn: Transaction, kept: Collection[str], *, origin: Origin, owner: str, actor: str) -> list[str]:
    """Retire an owner's other jobs, and return their names."""
    return _retire(txn, other_jobs(kept, origin=origin, owner=owner), origin, owner, actor)


def _create(txn: Transaction, comparison: Comparison, writes: Sequence[Write], actor: str) -> None:
    txn.read_clock_again()
    specs = [each.spec for each in writes]
    jobs = definition.create(txn, specs, origin=comparison.origin, owners=[each.owner for each in writes])
    for job, spec in zip(jobs, specs, strict=True):
        _start(txn, comparison, job, spec, actor)
    txn.flush_and_clear()


def _start(txn: Transaction, comparison: Comparison, job: Job, spec: JobSpec, actor: str) -> None:
    next_slot.plan_from_now(txn, job)
    if not job.next_run_at:
        comparison.check_fires(spec, txn.now)  # Its last slot may have passed since the comparison.
    txn.audit(actor, "created", job)
    txn.send_signal(signals.job_changed, job, action="created")


def _update(txn: Transaction, comparison: Comparison, writes: Sequence[Write], actor: str) -> None:
    locked = {job.name: job for job in definition.lock_by_name(txn, [each.spec.name for each in writes])}
    txn.read_clock_again()
    for spec, owner, compared_with in writes:
        if not (job := locked.get(spec.name)):
            raise StaleEditError(f'someone deleted "{spec.name}" at the same moment; nothing was saved')
        change = comparison.changes[spec.name]
        if (job.pk, job.version) != compared_with:
            change = comparison.compare_job(job, spec, owner, txn.now)
        if change.action != "unchanged" and not comparison.problems:
            _redefine(txn, comparison, job, spec, owner, actor)
    txn.flush_and_clear()


def _redefine(txn: Transaction, comparison: Comparison, job: Job, spec: JobSpec, owner: str, actor: str) -> None:
    change = comparison.changes[spec.name]
    job.origin = comparison.origin
    job.owner = owner
    definition.redefine(txn, job, spec)
    if not job.next_run_at:
        comparison.check_fires(spec, txn.now)
    txn.audit(actor, change.action, job, **differences.as_detail(change.differences))


def _retire(txn: Transaction, names: Sequence[str], origin: Origin, owner: str, actor: str) -> list[str]:
    retired = []
    for at in range(0, len(names), CHUNK):
        locked = definition.lock_by_name(txn, names[at : at + CHUNK])
        txn.read_clock_again()
        for job in locked:
            # Its owner may have changed since it was listed.
            if (job.origin, job.owner, job.retired_at) == (origin, owner, None):
                definition.retire(txn, job, actor=actor)
                retired.append(job.name)
        txn.flush_and_clear()
    return sorted(retired)
