"""Keeps the history of a team's retired job from passing to others who take its name.

Defining a retired job again brings it back. If the new definition is not that team's, the retired job is renamed
instead, and a new job gets the name.
"""

from collections.abc import Iterator, Sequence

from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import Job
from steadybeat.ledger.transaction import Transaction

_NAMES_AT_ONCE = 500


def is_of_another_team(job: Job, team: str) -> bool:
    """A job without a team is no team's to lose, and shows a team's history to nobody new."""
    return bool(job.retired_at and job.team and team not in ("", job.team))


def is_other_work(job: Job, executor: str) -> bool:
    """For an origin that cannot name a team. Its job would keep the team, which must not see what is not its own."""
    return bool(job.retired_at and job.team and job.executor != executor)


def in_the_way(specs: Sequence[JobSpec]) -> list[Job]:
    """The retired jobs of other teams whose names these take."""
    teams = {spec.name: spec.team for spec in specs if spec.team}
    retired = Job.objects.exclude(retired_at=None).only("name", "team", "retired_at")
    found = (job for names in _batches(list(teams)) for job in retired.filter(name__in=names))
    return [job for job in found if is_of_another_team(job, teams[job.name])]


def make_way(txn: Transaction, specs: Sequence[JobSpec], *, actor: str) -> None:
    """Call before comparing the specs with the stored jobs."""
    teams = {spec.name: spec.team for spec in specs}
    for names in _batches([job.name for job in in_the_way(specs)]):
        for job in definition.lock_by_name(txn, names):
            if is_of_another_team(job, teams[job.name]):
                set_aside(txn, job, actor=actor)


def with_stored_labels(txn: Transaction, specs: Sequence[JobSpec], *, actor: str) -> list[JobSpec]:
    """For an origin that cannot name a team: its specs, each with the team and tags that its job is to keep."""
    by_name = {spec.name: spec for spec in specs}
    for names in _batches(list(by_name)):
        for job in definition.lock_by_name(txn, names):
            spec = by_name[job.name]
            if is_other_work(job, spec.executor):
                set_aside(txn, job, actor=actor)
            else:
                by_name[job.name] = spec.model_copy(update={"team": job.team, "tags": job.tags})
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
