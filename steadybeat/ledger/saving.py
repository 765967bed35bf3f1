"""Saves sets of jobs, all or none, under the ownership rule."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from django import db
from django.db.transaction import set_rollback

from steadybeat.config import flag_option
from steadybeat.executors.job import JobSpec, timing_problem
from steadybeat.executors.problems import InvalidJobError, Problem, field_problem
from steadybeat.executors.registry import CELERY_PREFIX, registry
from steadybeat.executors.secrets import fields_with_references
from steadybeat.ledger import database, defining, planning, signals
from steadybeat.ledger.errors import RefusedError, StaleEditError
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.transaction import Transaction, transaction
from steadybeat.schedules import ScheduleError

CHUNK = 500
_INTERNAL_TASKS = (f"{CELERY_PREFIX}celery.", f"{CELERY_PREFIX}steadybeat.")
# Of the others, `link` and `chain` start further tasks, and `headers` can replace the task's name.
_DELIVERY_OPTIONS = ("queue", "priority", "countdown", "expires", "time_limit", "soft_time_limit", "ignore_result")


@dataclass(frozen=True)
class JobChange:
    name: str
    action: Literal["created", "updated", "unchanged", "retired"]
    differences: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """Old and new value by field; None stands for the default. Settings may be secret, so only their keys show."""


def save_jobs(
    specs: Sequence[JobSpec],
    *,
    origin: Origin,
    owner: str = "",
    actor: str,
    prune: bool = False,
    dry_run: bool = False,
    allow_ended: bool = False,
) -> list[JobChange]:
    """Make the stored jobs match the specs, all or none. Raises InvalidJobError with every problem.

    `prune` retires this owner's other jobs. `allow_ended` accepts a new schedule that has no time left.
    """
    if origin == Origin.CONSOLE and (refusals := [problem for spec in specs for problem in console_restrictions(spec)]):
        raise InvalidJobError(refusals)
    try:
        with transaction() as txn:
            changes = _Saving(txn, origin, owner, actor, allow_ended).save(specs)
            if prune:
                retired = retire_all_but(txn, {spec.name for spec in specs}, origin=origin, owner=owner, actor=actor)
                changes += [JobChange(name, "retired") for name in retired]
            if dry_run:
                txn.forget()
                set_rollback(True, database.alias())
            return changes
    except db.IntegrityError as error:
        raise RefusedError("a job of the same name was created at the same moment; nothing was saved") from error


def save_console_job(spec: JobSpec, *, actor: str, version: int | None) -> JobChange:
    """Create a job (without a version), or edit the version of it that the editor read."""
    with transaction() as txn:
        if version is not None and txn.lock_job_named(spec.name).version != version:
            raise StaleEditError(f'someone else changed "{spec.name}" in the meantime')
        [change] = save_jobs([spec], origin=Origin.CONSOLE, actor=actor)
        if version is None and change.action != "created":
            raise InvalidJobError([Problem(spec.name, "name", "name: a job of this name exists already")])
        return change


def retire_all_but(txn: Transaction, kept: Collection[str], *, origin: Origin, owner: str, actor: str) -> list[str]:
    """Retire an owner's other jobs, and return their names."""
    owned = Job.objects.filter(origin=origin, owner=owner, retired_at=None)
    names = [name for name in owned.order_by("name").values_list("name", flat=True) if name not in kept]
    for at in range(0, len(names), CHUNK):
        for job in defining.lock_by_name(txn, names[at : at + CHUNK]):
            txn.read_clock_again()
            defining.retire(txn, job, actor=actor)
        txn.forget()
    return names


def console_restrictions(spec: JobSpec) -> list[Problem]:
    """What this job asks for that only code and job files may, under the current options."""
    restricted = {
        "ALLOW_CONSOLE_COMMANDS": list(_code_in(spec)),
        "ALLOW_CONSOLE_SECRETS": [(path, "refers to a secret") for path in fields_with_references(spec.settings)],
    }
    remedy = "so the job must come from code or a job file, unless STEADYBEAT_{} is set"
    return [
        field_problem(spec.name, path, f"{what}, {remedy.format(option)}")
        for option, findings in restricted.items()
        for path, what in findings
        if not flag_option(option)
    ]


def _code_in(spec: JobSpec) -> Iterator[tuple[str, str]]:
    if executor := registry.find(spec.executor):
        if executor.runs_code:
            yield "executor", f'"{spec.executor}" runs code'
        return
    if spec.executor.startswith(_INTERNAL_TASKS):
        yield "executor", f'"{spec.executor}" is an internal task that starts other work'
    for key in spec.settings.get("options", {}):
        if key not in _DELIVERY_OPTIONS:
            yield f"settings.options.{key}", "can change what the message runs"


@dataclass
class _Saving:
    txn: Transaction
    origin: Origin
    owner: str
    actor: str
    allow_ended: bool
    problems: list[Problem] = field(default_factory=list)

    def save(self, specs: Sequence[JobSpec]) -> list[JobChange]:
        repeated = (name for name, count in Counter(spec.name for spec in specs).items() if count > 1)
        if problems := [Problem(name, "name", "name: given to more than one job") for name in repeated]:
            raise InvalidJobError(problems)
        changes = [change for at in range(0, len(specs), CHUNK) for change in self._save_chunk(specs[at : at + CHUNK])]
        if self.problems:
            raise InvalidJobError(self.problems)
        return changes

    def _save_chunk(self, specs: Sequence[JobSpec]) -> list[JobChange]:
        by_name = {spec.name: spec for spec in specs}
        stored = {job.name: job for job in Job.objects.filter(name__in=by_name)}
        # Jobs that stay as they are remain unlocked, so that they go on firing.
        touched = [name for name, job in stored.items() if name in by_name and self._differs(job, by_name[name])]
        locked = defining.lock_by_name(self.txn, touched)
        self.txn.read_clock_again()
        changes = {job.name: self._update(job, by_name[job.name]) for job in locked}
        new = [spec for spec in specs if spec.name not in stored and self._can_fire(spec)]
        for job in defining.create(self.txn, new, origin=self.origin, owners=[self.owner] * len(new)):
            planning.plan_from_now(self.txn, job)
            self.txn.audit(self.actor, "created", job)
            self.txn.announce(signals.job_changed, job, action="created")
            changes[job.name] = JobChange(job.name, "created")
        self.txn.forget()
        return [changes.get(name) or JobChange(name, "unchanged") for name in by_name]

    def _differs(self, job: Job, spec: JobSpec) -> bool:
        has_moved = job.origin == self.origin and job.owner != self.owner
        return bool(job.retired_at or job.problem or has_moved or defining.differences(job, spec))

    def _update(self, job: Job, spec: JobSpec) -> JobChange:
        differences = defining.differences(job, spec)
        change = JobChange(job.name, "created" if job.retired_at else "updated", differences)
        if job.origin != self.origin and not job.retired_at:
            message = f"name: this job is defined in {defining.where_to_edit(job)}; change it there"
            self.problems.append(Problem(job.name, "name", message))
        elif not defining.is_retimed(job, spec) or self._can_fire(spec):
            if job.owner != self.owner:
                differences["owner"] = (job.owner, self.owner)
            job.origin, job.owner = self.origin, self.owner
            defining.redefine(self.txn, job, spec)
            self.txn.audit(self.actor, change.action, job, differences=differences)
        return change

    def _can_fire(self, spec: JobSpec) -> bool:
        try:
            if not self.allow_ended:
                spec.timetable.check_fires(self.txn.now)
        except ScheduleError as error:
            self.problems.append(timing_problem(spec, error))
            return False
        return True
