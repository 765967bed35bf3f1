"""Creates, edits and deletes a job for the console and the API. Rights are checked while the job is locked."""

from collections.abc import Iterable, Mapping
from typing import Any

from steadybeat.executors.jobs.problems import InvalidJobError, Problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger import operations, queries
from steadybeat.ledger.authoring import calls, holds, names, sharing, teams
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.bridge import policies
from steadybeat.ledger.errors import NotAllowedError
from steadybeat.ledger.jobs import console_restrictions, definition, saving, takeover
from steadybeat.ledger.jobs.channel_names import KnownChannels
from steadybeat.ledger.jobs.diff import name_is_taken
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.ledger.workflows import bindings


def create(author: Author, spec: JobSpec) -> None:
    """It may take the name of a retired job of its team, or take over a job that was made on first use."""
    if author.is_held_to_names:  # It could otherwise move a job, by deleting it and creating it in another team.
        raise NotAllowedError("a token that is held to named jobs cannot create jobs")
    with transaction() as txn:
        stored = next(iter(definition.lock_by_name(txn, [spec.name])), None)
        if stored and not author.administers.includes(stored):
            raise InvalidJobError([name_is_taken(spec.name)])
        current = stored if stored and not stored.retired_at else None
        if not current and (problem := names.problem(author, spec)):
            raise InvalidJobError([problem, *teams.problems(author, spec, None)])
        if stored:
            _refuse(holds.problems(author, spec, stored))
            takeover.make_way(txn, {"": [spec]}, Origin.CONSOLE, actor=author.actor)
        job = _save(author, spec, current, version=None)
        if not (stored or author.is_global) and job.version > 1:  # Another's job has appeared since the look above.
            raise InvalidJobError([name_is_taken(spec.name)])


def replace(author: Author, spec: JobSpec, *, version: int) -> None:
    """Raises StaleEditError unless the job is still at the version that the author read."""
    with transaction() as txn:
        job = _lock(txn, author, spec.name)
        saving.check_version(job, version)
        if job.retired_at:
            _refuse(holds.problems(author, spec, job))
        _save(author, spec, None if job.retired_at else job, version=version)


def set_policies(author: Author, name: str, values: Mapping[str, Any], *, version: int | None) -> None:
    def permit(job: Job, spec: JobSpec) -> None:
        channels = KnownChannels(with_hints=author.sees.is_everything)
        _refuse([*_problems(author, spec, job), *channels.problems(name, spec, job)])

    with transaction() as txn:
        _lock(txn, author, name)
        policies.set_policies(name, values, actor=author.actor, version=version, permit=permit)


def delete(author: Author, name: str) -> None:
    with transaction() as txn:
        job = _lock(txn, author, name)
        holds.check_deletion(author, job)
        operations.delete(job.name, actor=author.actor)


def _lock(txn: Transaction, author: Author, name: str) -> Job:
    """The job may have moved to another team since the request was authorized."""
    job = txn.lock_job_named(name)
    if not author.administers.includes(job):
        queries.get_job(name, author.sees)  # A hidden job is not found.
        raise NotAllowedError(f'this needs the role admin for the job "{name}"')
    return job


def _save(author: Author, spec: JobSpec, stored: Job | None, *, version: int | None) -> Job:
    _refuse(console_restrictions.problems(spec) or _problems(author, spec, stored))
    saving.save_console_job(spec, actor=author.actor, version=version, visible=author.sees)
    with transaction() as txn:
        job = txn.lock_job_named(spec.name)
        bindings.record(job, author.sees)
    return job


def _problems(author: Author, spec: JobSpec, stored: Job | None) -> list[Problem]:
    before = stored.spec if stored else None
    misplaced = list(teams.problems(author, spec, stored)) or list(holds.problems(author, spec, stored))
    # What a job may call depends on its team.
    return misplaced or [*calls.problems(author, spec, before), *sharing.problems(author, spec, before)]


def _refuse(problems: Iterable[Problem]) -> None:
    if problems := list(problems):
        raise InvalidJobError(problems)
