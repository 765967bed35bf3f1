"""Which editions of each owner's jobs are in force."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from steadybeat.executors.scheduler.scheduler import RESERVED_NAME
from steadybeat.ledger import pace
from steadybeat.ledger.models import Node
from steadybeat.ledger.models.declaration import Edition, Owner

BEAT_SCHEDULE = RESERVED_NAME
"""The owner of the entries in Celery's `beat_schedule`."""


@dataclass(frozen=True)
class Standing:
    """Where one owner stands."""

    revision: int
    has_jobs: bool
    removed_at: datetime | None
    editions: frozenset[int]
    """Those in force; none if no live beat declares the owner."""
    beats: frozenset[UUID]
    """The keys of the live beats that declare it."""


class _Declarer(NamedTuple):
    edition: int
    id: UUID
    started_at: datetime
    seen_at: datetime
    stopped_at: datetime | None


def standings(now: datetime, observer: Node | None = None) -> dict[str, Standing]:
    """By owner, in one query. The observer is alive, whatever its last heartbeat says."""
    of_node = [f"declarations__node__{column}" for column in _Declarer._fields[1:]]
    rows = Owner.objects.values_list("name", "revision", "has_jobs", "removed_at", "declarations__edition", *of_node)
    owners, declarers = {}, defaultdict(list)
    for name, revision, has_jobs, removed_at, *declarer in rows:
        owners[name] = (revision, has_jobs, removed_at)
        if all(declarer[:3]):
            declarers[name].append(_Declarer(*declarer))
    return {name: Standing(*facts, *_in_force(declarers[name], now, observer)) for name, facts in owners.items()}


def job_names(editions: frozenset[int]) -> dict[int, set[str]]:
    return {pk: set(names) for pk, names in Edition.objects.filter(pk__in=editions).values_list("pk", "job_names")}


def _in_force(
    declarers: list[_Declarer], now: datetime, observer: Node | None
) -> tuple[frozenset[int], frozenset[UUID]]:
    lately = now - pace.lease()
    live = [
        beat
        for beat in declarers
        if not beat.stopped_at and (beat.seen_at > lately or (observer and beat.id == observer.pk))
    ]
    if not live:
        return frozenset(), frozenset()
    # A beat that stops while others go on may only be restarting, so its word holds for one more lease.
    since = max(lately, min(beat.started_at for beat in live))
    restarting = [beat for beat in declarers if beat.stopped_at and beat.stopped_at > since]
    return frozenset(beat.edition for beat in live + restarting), frozenset(beat.id for beat in live)
