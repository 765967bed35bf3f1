"""Checks the jobs that a definition names, in `after NAME` and `wait_for`: they exist, and form no loop."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from steadybeat.executors.jobs.problems import Problem, field_problem
from steadybeat.executors.jobs.spec import JobSpec, followed_in
from steadybeat.executors.jobs.workflows import checks
from steadybeat.executors.registry import registry
from steadybeat.executors.scheduler.service import schedulers
from steadybeat.executors.text import suggestion
from steadybeat.ledger import queries
from steadybeat.ledger.models import EVERYTHING, Job
from steadybeat.ledger.models.declaration import Declaration

_NAMES_COMPARED = 5000
_HINTS = 20


class KnownJobs:
    """The stored jobs, those that are being saved, and those that a beat will store when it starts.

    `arriving` are the names of further jobs that count as known, and `leaving` those that are about to be retired.
    """

    def __init__(
        self, saved: Iterable[JobSpec] = (), *, arriving: Collection[str] = (), leaving: Collection[str] = ()
    ) -> None:
        self._follows: dict[str, str | None] = dict.fromkeys(leaving)
        """By job: the one that it follows or "", and None if it is not stored."""
        self._follows |= {spec.name: followed_in(spec.schedule) for spec in saved}
        self._arriving = arriving
        self._hints_left = _HINTS

    def problems(self, spec: JobSpec, *, even_if_stored: bool = False) -> Iterator[Problem]:
        """A name that the stored job has already is accepted, or removing one job would block the next deploy."""
        unknown = {path: name for path, name in spec.jobs_named.items() if not self._is_known(name)}
        stored = None if even_if_stored or not unknown else _current(spec.name)
        accepted = set(stored.spec.jobs_named.values()) if stored else set()
        for path, name in unknown.items():
            if name not in accepted:
                yield field_problem(spec.name, path, f'no job "{name}"{self._hint(name)}')
        if followed_in(spec.schedule) and (loop := checks.loop_problem(spec.name, self._followed_by)):
            yield loop
        for path, name in spec.jobs_named.items():
            if path != "schedule" and name != spec.name and self._comes_after(name, spec.name):
                yield field_problem(spec.name, path, f'"{name}" runs only after this workflow, which would wait for it')

    def _comes_after(self, name: str | None, leader: str) -> bool:
        seen = set()
        while name and name != leader and name not in seen:
            seen.add(name)
            name = self._followed_by(name)
        return name == leader

    def _is_known(self, name: str) -> bool:
        if self._followed_by(name) is not None or name in self._arriving or name in self._in_code:
            return True
        # The job of an executor or a Celery task is made when that is first enqueued.
        return name in registry.celery_tasks() or bool((found := registry.executors.get(name)) and found.listed)

    def _followed_by(self, name: str) -> str | None:
        if name not in self._follows:
            job = _current(name)
            self._follows[name] = job.follows if job else None
        return self._follows[name]

    @cached_property
    def _in_code(self) -> set[str]:
        """With those that a beat has declared but holds back, which may be for want of a job that is saved now."""
        declared = Declaration.objects.values_list("edition__job_names", flat=True)
        loaded = (job.job_name for scheduler in schedulers for job in scheduler.jobs)
        return {*loaded, *registry.beat_entries()}.union(*declared)

    def _hint(self, name: str) -> str:
        self._hints_left -= 1
        if self._hints_left < 0:
            return ""
        stored = queries.jobs(EVERYTHING, state="current").values_list("name", flat=True)[:_NAMES_COMPARED]
        saved = (other for other, follows in self._follows.items() if follows is not None)
        known = {*stored, *saved, *self._in_code}
        in_scheduler = (other for other in sorted(known) if other.partition(".")[2] == name)
        if full_name := next(in_scheduler, None):
            return f'; did you mean "{full_name}"?'
        return suggestion(name, known - {name}) or "; define it first, or load its scheduler with STEADYBEAT_MODULES"


def _current(name: str) -> Job | None:
    return queries.jobs(EVERYTHING, state="current").filter(name=name).first()
