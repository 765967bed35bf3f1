"""Keeps the jobs that are declared in code in sync with the beats that declare them.

An *owner* is a `Scheduler`, or `beat_schedule`. An *edition* is one version of an owner's jobs, and is active while a
live beat has it in its code. During a rolling deploy several are active: the newest one that defines a job wins, and a
job is retired only when none defines it.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import F

from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.text import suggestion
from steadybeat.ledger import nodes
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.jobs import definition, saving, takeover
from steadybeat.ledger.jobs.channel_names import KnownChannels
from steadybeat.ledger.jobs.diff import CHUNK
from steadybeat.ledger.jobs.references import KnownJobs
from steadybeat.ledger.models import Job, Node, NodeKind, Origin
from steadybeat.ledger.models.declaration import Declaration, Edition, Owner
from steadybeat.ledger.models.job import BEAT_SCHEDULE
from steadybeat.ledger.transaction import Transaction, transaction

EDITIONS_REMEMBERED = 100
_MARKER = "declarations"


@dataclass(frozen=True)
class OwnerState:
    """An owner's stored fields, and which beats and editions declare it now."""

    revision: int
    has_jobs: bool
    removed_at: datetime | None
    editions: frozenset[int]
    """The active editions. Empty if no live beat declares the owner."""
    beats: frozenset[UUID]
    """The ids of the live beats that declare the owner."""


class _DeclaringBeat(NamedTuple):
    edition: int
    id: UUID
    started_at: datetime
    seen_at: datetime
    stopped_at: datetime | None


@dataclass
class DeclaredJobs:
    """One owner's jobs as this beat's code has them. A beat saves only its own definitions, never another beat's."""

    node: Node
    owner: str
    specs: Sequence[JobSpec]
    edition: int = 0
    clashes: dict[str, str] = field(default_factory=dict)
    """The jobs that were not saved because their name is taken, each with where the other job is defined."""
    refusals: dict[str, str] = field(default_factory=dict)
    """The jobs that were not saved because they name an unknown alert channel, each with the error message."""
    unresolved: dict[str, str] = field(default_factory=dict)
    """The same for those that name an unknown job, or come after themselves."""
    _synced: tuple[int, frozenset[int]] | None = None
    _synced_at: datetime | None = None

    def needs_sync(self, state: OwnerState | None, now: datetime) -> bool:
        if not state:
            return True
        if self._is_removed(state.removed_at):
            self.clashes = {}
            self.refusals = {}
            self.unresolved = {}
            return False
        if (
            (self.clashes or self.refusals or self.unresolved)
            and self._synced_at
            and now - self._synced_at >= nodes.lease()
        ):
            return True  # The name may be free by now, or the channel or the job may have come.
        return self.node.pk not in state.beats or self._synced != (state.revision, state.editions)

    def sync(self) -> None:
        """Save the jobs that no newer active edition defines, and retire those that no active edition defines."""
        with transaction() as txn:
            txn.lock_marker(_MARKER)
            owner, _ = Owner.objects.get_or_create(name=self.owner)
            if self._is_removed(owner.removed_at):
                return
            self.edition = self._declare(txn)
            states = owner_states(txn.now, self.node)
            editions = states[self.owner].editions
            names = _job_names(editions)
            superseded = set().union(*(names[other] for other in editions if other > self.edition))
            mine = [spec for spec in self.specs if spec.name not in superseded]
            clashes = self._clashes({spec.name: spec for spec in mine}, states)
            refusals = _unknown_channels([spec for spec in mine if spec.name not in clashes])
            unresolved = _unresolved([spec for spec in mine if spec.name not in clashes])
            held_back = {*clashes, *refusals, *unresolved}
            saved = [spec for spec in mine if spec.name not in held_back]
            takeover.make_way(txn, {self.owner: saved}, Origin.CODE, actor=self.node.name)
            if self.owner == BEAT_SCHEDULE:
                saved = takeover.with_stored_labels(txn, saved)
            changes = saving.save_jobs(
                saved,
                origin=Origin.CODE,
                owner=self.owner,
                actor=self.node.name,
                allow_ended=True,
            )
            kept = set().union(*names.values())
            retired = saving.retire_all_but(txn, kept, origin=Origin.CODE, owner=self.owner, actor=self.node.name)
            if retired or any(change.action == "created" or change.differences for change in changes):
                owner.revision += 1
            owner.has_jobs = Job.objects.filter(origin=Origin.CODE, owner=self.owner, retired_at=None).exists()
            owner.removed_at = None
            owner.save()
        self.clashes = clashes
        self.refusals = refusals
        self.unresolved = unresolved
        self._synced = (owner.revision, editions)
        self._synced_at = txn.now

    def _is_removed(self, removed_at: datetime | None) -> bool:
        """Removing an owner overrides the beats that were running at the time, but not beats that start later."""
        return removed_at is not None and self.node.started_at <= removed_at

    def _declare(self, txn: Transaction) -> int:
        """Record that this beat has these specs, and return the id of their edition."""
        declared = Declaration.objects.filter(owner_id=self.owner)
        if known := declared.filter(node_id=self.node.pk).first():
            return known.edition_id
        specs = sorted(self.specs, key=lambda spec: spec.name)
        digest = hashlib.sha256(json.dumps([spec.as_data() for spec in specs], sort_keys=True).encode()).hexdigest()
        edition, _ = Edition.objects.get_or_create(
            owner_id=self.owner, digest=digest, defaults={"job_names": [spec.name for spec in specs]}
        )
        # Drop the declarations of dead beats. A beat that was only frozen declares again when it resumes.
        recent = Node.objects.filter(role=NodeKind.BEAT, seen_at__gt=txn.now - 2 * nodes.lease())
        declared.exclude(node__in=recent).delete()
        Declaration.objects.create(owner_id=self.owner, edition=edition, node_id=self.node.pk)
        unused = Edition.objects.filter(owner_id=self.owner).exclude(pk__in=declared.values("edition"))
        if forgotten := list(unused.order_by("-pk").values_list("pk", flat=True)[EDITIONS_REMEMBERED:]):
            Edition.objects.filter(pk__in=forgotten).delete()
        return edition.pk

    def _clashes(self, specs: dict[str, JobSpec], states: dict[str, OwnerState]) -> dict[str, str]:
        listed = sorted(specs)
        taken = list[Job]()
        others = Job.objects.filter(retired_at=None).exclude(origin=Origin.CODE, owner=self.owner)
        for at in range(0, len(listed), CHUNK):
            taken += others.filter(name__in=listed[at : at + CHUNK])
        # A job may move here from another owner in code, once no beat declares it there.
        other_editions = frozenset().union(*(states[job.owner].editions for job in taken if job.owner in states))
        still_declared = set().union(*_job_names(other_editions).values())
        return {
            job.name: definition.where_to_edit(job)
            for job in taken
            if (job.origin != Origin.CODE or job.name in still_declared)
            and not definition.is_adopted_by(job, specs[job.name])
        }


def _unknown_channels(specs: Sequence[JobSpec]) -> dict[str, str]:
    """The jobs that cannot be saved because they name an unknown alert channel, each with the error message."""
    known = KnownChannels()
    return {
        spec.name: problem.message
        for spec in specs
        if known.problems(spec.name, spec)
        for problem in known.problems(spec.name, spec, Job.objects.filter(name=spec.name).first())
    }


def _unresolved(specs: Sequence[JobSpec]) -> dict[str, str]:
    known = KnownJobs(specs)
    return {spec.name: problem.message for spec in specs for problem in known.problems(spec)}


def remove_owner(name: str, *, actor: str, force: bool = False) -> list[str]:
    """Retire all of an owner's jobs, and return their names. A beat that starts later may declare them again.

    Refused while a live beat declares the owner, unless forced.
    """
    with transaction() as txn:
        txn.lock_marker(_MARKER)
        states = owner_states(txn.now)
        if name not in states:
            raise NotFoundError(f'no scheduler named "{name}"{suggestion(name, states)}')
        if not force and (beat := nodes.live(NodeKind.BEAT, txn.now).filter(pk__in=states[name].beats).first()):
            raise RefusedError(f'{beat.name} still declares the scheduler "{name}"; remove it from the code first')
        Declaration.objects.filter(owner_id=name).delete()
        Owner.objects.filter(name=name).update(revision=F("revision") + 1, has_jobs=False, removed_at=txn.now)
        return saving.retire_all_but(txn, (), origin=Origin.CODE, owner=name, actor=actor)


def removed_since(instant: datetime) -> set[str]:
    return set(Owner.objects.filter(removed_at__gte=instant).values_list("name", flat=True))


def owner_states(now: datetime, observer: Node | None = None) -> dict[str, OwnerState]:
    """By owner name, in one query. The observer counts as alive, however old its last heartbeat is."""
    of_node = [f"declarations__node__{column}" for column in _DeclaringBeat._fields[1:]]
    rows = Owner.objects.values_list("name", "revision", "has_jobs", "removed_at", "declarations__edition", *of_node)
    owners = {}
    declarers = defaultdict(list)
    for name, revision, has_jobs, removed_at, *declarer in rows:
        owners[name] = (revision, has_jobs, removed_at)
        if all(declarer[:3]):
            declarers[name].append(_DeclaringBeat(*declarer))
    return {name: OwnerState(*facts, *_active(declarers[name], now, observer)) for name, facts in owners.items()}


def _job_names(editions: frozenset[int]) -> dict[int, set[str]]:
    return {pk: set(names) for pk, names in Edition.objects.filter(pk__in=editions).values_list("pk", "job_names")}


def _active(
    declarers: list[_DeclaringBeat], now: datetime, observer: Node | None
) -> tuple[frozenset[int], frozenset[UUID]]:
    """The active editions, and the ids of the live beats."""
    cutoff = now - nodes.lease()
    live = [
        beat
        for beat in declarers
        if not beat.stopped_at and (beat.seen_at > cutoff or (observer and beat.id == observer.pk))
    ]
    if not live:
        return frozenset(), frozenset()
    # A beat that stops while others keep running may only be restarting, so its edition stays active for one lease.
    since = max(cutoff, min(beat.started_at for beat in live))
    restarting = [beat for beat in declarers if beat.stopped_at and beat.stopped_at > since]
    return frozenset(beat.edition for beat in live + restarting), frozenset(beat.id for beat in live)
