"""Which beats and workers are alive, and how often they must show it."""

from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from django.db.models import QuerySet

from steadybeat.config import number_option
from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, NodeKind

REMEMBERED_FOR = timedelta(days=1)


@cache
def lease() -> timedelta:
    """How long a run or a node may go without a heartbeat before it counts as dead. Other intervals scale with it."""
    return timedelta(seconds=number_option("LEASE_SECONDS", 20, least=2))


def heartbeat_interval() -> timedelta:
    return lease() / 10


def report_alive(node: Node, **facts: Any) -> datetime:
    """Write a heartbeat, the first one included, and return its time."""
    now = database.now()
    if node._state.adding:
        node.started_at = now
        node.seen_at = now
        node.steady_since = now
    steady_since = now if now - node.seen_at > lease() / 2 else node.steady_since
    facts |= {"seen_at": now, "steady_since": steady_since}
    is_known = Node.objects.filter(pk=node.pk).update(**facts)
    vars(node).update(facts)
    if not is_known:
        node.save(force_insert=True)
    node._state.adding = False
    return now


def report_stopping(node: Node) -> None:
    now = database.now()
    Node.objects.filter(pk=node.pk).update(stopping_since=now)
    node.stopping_since = now


def report_stopped(node: Node) -> None:
    Node.objects.filter(pk=node.pk).update(stopped_at=database.now())


def live(role: NodeKind, now: datetime) -> QuerySet[Node]:
    return Node.objects.filter(role=role, stopped_at=None, seen_at__gt=now - lease())


class Snapshot(NamedTuple):
    """The beats and workers that are alive at `now`, oldest first."""

    now: datetime
    beats: list[Node]
    workers: list[Node]


def snapshot() -> Snapshot:
    now = database.now()
    beats = list(live(NodeKind.BEAT, now).order_by("started_at"))
    workers = list(live(NodeKind.WORKER, now).order_by("started_at"))
    return Snapshot(now, beats, workers)


def accepting_work(now: datetime) -> QuerySet[Node]:
    """The live workers that have not been told to stop."""
    return live(NodeKind.WORKER, now).filter(stopping_since=None)


def served_queues(now: datetime) -> set[str]:
    """The queues of the workers that are accepting work."""
    return _queues_of(accepting_work(now))


def worker_named(name: str) -> Node | None:
    """The newest row with this name. A worker gets a new row at each start."""
    workers = (node for node in sql.select(Node, "name", [name]) if node.role == NodeKind.WORKER)
    return max(workers, key=lambda node: node.started_at, default=None)


def database_has_been_reachable(now: datetime) -> bool:
    """Whether some node has reached the database for a whole lease. If not, missing heartbeats may be an outage."""
    return Node.objects.filter(seen_at__gt=now - lease() / 2, steady_since__lte=now - lease()).exists()


def known_queues() -> set[str]:
    """The queues of Steadybeat's workers, including workers that are down now."""
    return _queues_of(Node.objects.filter(role=NodeKind.WORKER))


def delete_dead(now: datetime) -> list[Node]:
    """Delete the rows of nodes that died long ago, or that have restarted under the same name."""
    silent = Node.objects.filter(seen_at__lt=now - 10 * lease())
    living = set(Node.objects.filter(seen_at__gt=now - lease()).values_list("role", "name"))
    dead = [node for node in silent if node.seen_at < now - REMEMBERED_FOR or (node.role, node.name) in living]
    if dead:
        Node.objects.filter(pk__in=[node.pk for node in dead]).delete()
    return dead


def _queues_of(workers: QuerySet[Node]) -> set[str]:
    return {queue for queues in workers.values_list("queues", flat=True) for queue in queues}
