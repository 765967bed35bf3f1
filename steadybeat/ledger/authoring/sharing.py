"""Locks and events are named across the installation, so a team's admin may not join those of other teams."""

import json
from collections.abc import Iterator

from steadybeat.executors.jobs.problems import Problem, field_problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger import queries
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.models import EVERYTHING, Job, Scope

_REMEDY = "choose another name, or ask an admin of the whole installation"


def problems(author: Author, spec: JobSpec, stored: JobSpec | None) -> Iterator[Problem]:
    """A lock can hold up its other users, and an event has a payload. What the stored job has already is accepted."""
    had_locks = _locks(stored) if stored else {}
    for (name, size), path in _locks(spec).items():
        others = () if (name, size) in had_locks else others_mentioning(name, author.administers)
        if any(name == held for job in others for held, _ in _locks(job.spec)):
            yield field_problem(spec.name, path, f'the lock "{name}" is taken; {_REMEDY}')
    had_events = _events(stored) if stored else {}
    for name, path in _events(spec).items():
        if name not in had_events and any(name in _events(job.spec) for job in others_mentioning(name, author.sees)):
            yield field_problem(spec.name, path, f'the event "{name}" is taken; {_REMEDY}')


def others_mentioning(name: str, scope: Scope) -> Iterator[Job]:
    """The current jobs outside the scope whose policies or steps have this text, as any key or value."""
    if scope.is_everything:
        return iter(())
    found = queries.jobs(EVERYTHING, state="current").filter(policy_json__contains=json.dumps(name, ensure_ascii=False))
    return found.exclude(pk__in=scope.jobs().values("pk")).iterator()


def _locks(spec: JobSpec) -> dict[tuple[str, int], str]:
    """By name and size, a key that has the lock."""
    holders = {"locks": spec, **{f"steps.{name}.locks": step for name, step in spec.steps.items()}}
    return {lock: path for path, holder in holders.items() for lock in holder.lock_sizes.items()}


def _events(spec: JobSpec) -> dict[str, str]:
    """By name, a key that waits for the event."""
    waits = {name: step.wait_for for name, step in spec.steps.items() if step.wait_for}
    return {awaited.event: f"steps.{name}.wait_for.event" for name, awaited in waits.items() if awaited.event}
