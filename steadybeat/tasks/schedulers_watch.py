"""A beat's watch over what is declared in code: by itself, by other beats, and by none any more."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from steadybeat.alerts import platform
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger import pace
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.jobs import from_code
from steadybeat.ledger.jobs.from_code import DeclaredJobs, OwnerState
from steadybeat.ledger.models import Node

logger = logging.getLogger(__name__)

SCHEDULER_GONE = "scheduler-gone"
NAME_CLASH = "name-clash"
UNKNOWN_CHANNEL = "unknown-channel"
RULES = (SCHEDULER_GONE, NAME_CLASH, UNKNOWN_CHANNEL)
_JOBS_NAMED = 5


class DeclarationWatch:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._declared: dict[str, DeclaredJobs] = {}
        self._missing_since: dict[str, datetime] = {}
        self._reported: dict[tuple[str, str], tuple[str, object]] = {}

    def declare(self, owner: str, specs: Sequence[JobSpec]) -> None:
        declared = self._declared[owner] = DeclaredJobs(self._node, owner, specs)
        # Someone took one of the names at this very moment; the next look sees that as a clash.
        with suppress(InvalidJobError, RefusedError):
            database.with_retries(declared.sync, purpose="declare jobs")

    def look(self) -> None:
        """One query, unless something has changed."""
        # The beat's last heartbeat serves as the time: nobody dies while this beat is not there to see it.
        now = self._node.seen_at
        if self._node.started_at < self._node.steady_since > now - pace.lease():
            self._missing_since.clear()
            return  # After an outage, the other beats get a lease to come back.
        standings = from_code.owner_states(now, self._node)
        for owner, standing in standings.items():
            self._report(SCHEDULER_GONE, owner, self._absence(owner, standing, now), standing)
        for owner, declared in self._declared.items():
            if declared.needs_sync(standings.get(owner), now):
                if database.now() - now > pace.lease() / 2:
                    return  # An outage that no heartbeat has noticed yet.
                declared.sync()
            if owner in standings and declared.edition >= max(standings[owner].editions, default=0):
                self._report(NAME_CLASH, owner, _clashes_in_words(declared), standings[owner])
                self._report(UNKNOWN_CHANNEL, owner, _refusals_in_words(declared), standings[owner])

    def _absence(self, owner: str, standing: OwnerState, now: datetime) -> str | None:
        """None while it is too early to say."""
        if standing.editions or not standing.has_jobs:
            self._missing_since.pop(owner, None)
            return ""
        if now - self._missing_since.setdefault(owner, now) < platform.patience():
            return None
        return (
            f'No live beat declares the scheduler "{owner}" any more, and its jobs have been left as they were. '
            f'Load its module again or, if it is gone for good, run "steadybeat retire-scheduler {owner}".'
        )

    def _report(self, rule: str, owner: str, trouble: str | None, standing: OwnerState) -> None:
        # Another beat may have said otherwise while the owner stood differently.
        if trouble is None or self._reported.get((rule, owner)) == (trouble, standing):
            return
        if trouble:
            logger.error("%s", trouble)
        set_trouble(rule, owner, trouble)
        self._reported[rule, owner] = (trouble, standing)


def set_trouble(rule: str, owner: str, trouble: str) -> None:
    platform.set_condition(f"{rule}:{owner}", active=bool(trouble), rule=rule, summary=trouble)


def _clashes_in_words(declared: DeclaredJobs) -> str:
    sentences = [
        f'The job "{name}" of "{declared.owner}" does not run, because {place} defines a job of that name.'
        for name, place in sorted(declared.clashes.items())
    ]
    return _paragraph(sentences, "Rename or remove one of the two.")


def _refusals_in_words(declared: DeclaredJobs) -> str:
    sentences = [
        f'The job "{name}" of "{declared.owner}" was not saved ({complaint}).'
        for name, complaint in sorted(declared.refusals.items())
    ]
    return _paragraph(sentences, "A new job does not run until that is mended; any other keeps its former definition.")


def _paragraph(sentences: list[str], ending: str) -> str:
    if len(sentences) > _JOBS_NAMED:
        sentences[_JOBS_NAMED:] = [f"The same goes for {len(sentences) - _JOBS_NAMED} more."]
    return " ".join([*sentences, ending]) if sentences else ""
