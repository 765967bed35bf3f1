"""Keeps a retired job's history, pause and mute from passing to another job that takes its name.

Defining a retired job again brings it back. If the definition is that of another job, the retired one is renamed
instead, and a new job gets the name.
"""

from collections.abc import Iterator, Mapping, Sequence

from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.models.job import BEAT_SCHEDULE
from steadybeat.ledger.transaction import Transaction

_NAMES_AT_ONCE = 500


def comes_back(job: Job, spec: JobSpec, origin: Origin, owner: str = "") -> bool:
    """Whether saving the spec from there brings back the retired job of its name."""
    if job.executor != spec.executor or (job.team and spec.team not in ("", job.team)):
        return False
    if origin == Origin.FIRST_USE or (job.origin, job.owner) == (origin, owner):
        return True
    if owner == BEAT_SCHEDULE and origin == Origin.CODE:
        return job.is_from_celery_beat
    # It may be on its way to another file, or its file may not have been recognised at a new path.
    is_unchanged = (job.schedule, job.settings, job.policy.steps) == (spec.schedule, spec.settings, spec.steps)
    return job.origin == origin and is_unchanged


def continues_as_row(job: Job, executor: str) -> bool:
    """Whether a new django-celery-beat row continues the job of its name: a retired one, or a `beat_schedule` entry."""
    return not job.retired_at or (job.is_from_celery_beat and job.executor == executor)


def in_the_way(specs_by_owner: Mapping[str, Sequence[JobSpec]], origin: Origin) -> list[Job]:
    """The retired jobs whose names other jobs among these take."""
    given = {spec.name: (spec, origin, owner) for owner, specs in specs_by_owner.items() for spec in specs}
    retired = Job.objects.exclude(retired_at=None)
    found = (job for names in _batches(list(given)) for job in retired.filter(name__in=names))
    return [job for job in found if not comes_back(job, *given[job.name])]


def make_way(
    txn: Transaction, specs_by_owner: Mapping[str, Sequence[JobSpec]], origin: Origin, *, actor: str
) -> list[Job]:
    """Call before comparing the specs with the stored jobs. Returns what was in the way, under its earlier name."""
    found = {job.name: job for job in in_the_way(specs_by_owner, origin)}
    for names in _batches(list(found)):
        for job in definition.lock_by_name(txn, names):
            if job.retired_at:  # It may have come back since it was read.
                set_aside(txn, job, actor=actor)
    return list(found.values())


def with_stored_labels(txn: Transaction, specs: Sequence[JobSpec]) -> list[JobSpec]:
    """For an origin that cannot name a team: its specs, each with the team and tags that its job is to keep."""
    by_name = {spec.name: spec for spec in specs}
    for names in _batches(list(by_name)):
        for job in definition.lock_by_name(txn, names):
            by_name[job.name] = by_name[job.name].model_copy(update={"team": job.team, "tags": job.tags})
    txn.flush_and_clear()  # Whoever saves them reads them again.
    return list(by_name.values())


def name_when_set_aside(job: Job) -> str:
    return f"{job.name} (retired {job.pk})"


def set_aside(txn: Transaction, job: Job, *, actor: str) -> None:
    """Free the name of a locked, retired job."""
    old_name = job.name
    job.name = name_when_set_aside(job)
    job.version += 1
    txn.audit(actor, "renamed", job, differences={"name": (old_name, job.name)})
    txn.flush()


def _batches(names: list[str]) -> Iterator[list[str]]:
    return (names[at : at + _NAMES_AT_ONCE] for at in range(0, len(names), _NAMES_AT_ONCE))
