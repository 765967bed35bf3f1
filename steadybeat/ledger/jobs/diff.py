"""Works out what saving a set of jobs would change. It only reads, so a dry run can stop here."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from steadybeat.executors.jobs.problems import InvalidJobError, Problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.jobs.validation.parsing import timing_problem
from steadybeat.ledger.db import database
from steadybeat.ledger.jobs import definition, differences
from steadybeat.ledger.jobs.channel_names import KnownChannels
from steadybeat.ledger.jobs.differences import Differences
from steadybeat.ledger.jobs.references import KnownJobs
from steadybeat.ledger.models import EVERYTHING, Job, Origin, Scope
from steadybeat.schedules import ScheduleError

CHUNK = 500


@dataclass(frozen=True)
class JobChange:
    name: str
    action: Literal["created", "updated", "unchanged", "retired"]
    differences: Differences = field(default_factory=Differences)


class Write(NamedTuple):
    spec: JobSpec
    owner: str
    compared_with: tuple[int, int] | None
    """The key and version of the stored job, if there was one."""


@dataclass
class Comparison:
    """Compares the specs of one origin with the stored jobs, and collects the changes and problems."""

    origin: Origin
    allow_ended: bool = False
    """Accept a new schedule that has no time left."""
    invalid: Collection[str] = ()
    """The jobs that were given too, but could not be parsed. To name one of them is no further mistake."""
    visible: Scope = EVERYTHING
    """The jobs that the specs may name, and that a problem may speak of."""
    changes: dict[str, JobChange] = field(default_factory=dict)
    writes: list[Write] = field(default_factory=list)
    to_retire: dict[str, list[str]] = field(default_factory=dict)
    """By owner, the jobs to retire."""
    retimed: set[str] = field(default_factory=set)
    """The jobs that get a new schedule, which must have a slot left."""
    problems: list[Problem] = field(default_factory=list)

    @cached_property
    def channels(self) -> KnownChannels:
        return KnownChannels(with_hints=self.visible.is_everything)

    def compare(self, specs_by_owner: Mapping[str, Sequence[JobSpec]], *, prune: bool = False) -> None:
        """With `prune`, these owners' other jobs are to be retired. A job that moves between these owners is kept."""
        names = Counter(spec.name for specs in specs_by_owner.values() for spec in specs)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InvalidJobError(Problem(name, "name", "name: given to more than one job") for name in repeated)
        for owner, specs in specs_by_owner.items():
            for at in range(0, len(specs), CHUNK):
                self._compare_chunk(specs[at : at + CHUNK], owner)
        for owner in specs_by_owner if prune else ():
            if to_retire := other_jobs(names, origin=self.origin, owner=owner):
                self.to_retire[owner] = to_retire
                self.changes.update((name, JobChange(name, "retired")) for name in to_retire)
        self.check_references([each.spec for each in self.writes])

    def check_references(self, specs: Sequence[JobSpec]) -> None:
        """A beat checks those of its own jobs, since it saves the others even if one is refused."""
        if self.origin != Origin.CODE:
            leaving = [name for names in self.to_retire.values() for name in names]
            known = KnownJobs(specs, arriving=self.invalid, leaving=leaving, visible=self.visible)
            self.problems += [problem for spec in specs for problem in known.problems(spec)]

    def compare_job(self, job: Job | None, spec: JobSpec, owner: str, now: datetime) -> JobChange:
        """Record and return the change that saving the spec would make, and record its problems."""
        change = self.change_of(job, spec, owner)
        self.changes[spec.name] = change
        if change.action == "unchanged":
            return change
        if job and job.origin != self.origin and not (job.retired_at or definition.is_adopted_by(job, spec)):
            self.problems.append(_defined_elsewhere(job) if self.visible.includes(job) else name_is_taken(job.name))
            return change
        if not job or definition.is_retimed(job, spec):
            self.retimed.add(spec.name)
            self.check_fires(spec, now)
        self.problems += self.channels.problems(spec.name, spec, job)
        return change

    def check_fires(self, spec: JobSpec, now: datetime) -> None:
        try:
            if spec.name in self.retimed and not self.allow_ended:
                spec.timetable.check_fires(now)
        except ScheduleError as error:
            self.problems.append(timing_problem(spec, error))

    def raise_problems(self) -> None:
        if self.problems:
            raise InvalidJobError(self.problems)

    def _compare_chunk(self, specs: Sequence[JobSpec], owner: str) -> None:
        stored = {job.name: job for job in Job.objects.filter(name__in=[spec.name for spec in specs])}
        now = database.now()
        for spec in specs:
            job = stored.get(spec.name)
            if self.compare_job(job, spec, owner, now).action != "unchanged":
                self.writes.append(Write(spec, owner, (job.pk, job.version) if job else None))

    def change_of(self, job: Job | None, spec: JobSpec, owner: str) -> JobChange:
        if not job:
            return JobChange(spec.name, "created")
        found = differences.of_job(job, spec)
        has_moved = (job.origin, job.owner) != (self.origin, owner)
        # A file may hold an exact copy of a job from elsewhere, as an export does. That job stays where it is.
        is_copy = job.origin not in (self.origin, Origin.FIRST_USE) and self.origin != Origin.APPLICATION
        if not (job.retired_at or job.problem or (has_moved and not is_copy) or found):
            return JobChange(spec.name, "unchanged")
        if job.origin == Origin.FIRST_USE != self.origin:
            found["origin"] = (job.origin, self.origin.value)
        if job.owner != owner:
            found["owner"] = (job.owner, owner)
        return JobChange(spec.name, "created" if job.retired_at else "updated", found)


def name_is_taken(name: str) -> Problem:
    """It says nothing of what has the name."""
    return Problem(name, "name", "name: this name is taken; choose another")


def _defined_elsewhere(job: Job) -> Problem:
    if job.origin == Origin.FIRST_USE:
        message = f'this job was made when "{job.executor}" was first enqueued; keep that executor, or use another name'
        return Problem(job.name, "executor", f"executor: {message}")
    return Problem(job.name, "name", f"name: this job is defined in {definition.where_to_edit(job)}; change it there")


def other_jobs(kept: Collection[str], *, origin: Origin, owner: str) -> list[str]:
    owned = Job.objects.filter(origin=origin, owner=owner, retired_at=None)
    return [name for name in owned.order_by("name").values_list("name", flat=True) if name not in kept]
