"""Which beats and workers are alive."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import QuerySet

from steadybeat.ledger import pace
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, Role

REMEMBERED_FOR = timedelta(days=1)


def report_alive(node: Node, **facts: Any) -> datetime:
    """Write a heartbeat, the first one included, and return its time."""
    now = database.now()
    if node._state.adding:
        node.started_at = node.seen_at = node.steady_since = now
    steady_since = now if now - node.seen_at > pace.lease() / 2 else node.steady_since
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


def live(role: Role, now: datetime) -> QuerySet[Node]:
    return Node.objects.filter(role=role, stopped_at=None, seen_at__gt=now - pace.lease())


class Snapshot(NamedTuple):
    """The beats and workers that are alive at `now`, oldest first."""

    now: datetime
    beats: list[Node]
    workers: list[Node]


def snapshot() -> Snapshot:
    now = database.now()
    beats = list(live(Role.BEAT, now).order_by("started_at"))
    workers = list(live(Role.WORKER, now).order_by("started_at"))
    return Snapshot(now, beats, workers)


def taking_work(now: datetime) -> QuerySet[Node]:
    """The live workers that have not been told to stop."""
    return live(Role.WORKER, now).filter(stopping_since=None)


def worker_named(name: str) -> Node | None:
    """Its latest life: one that was restarted has a row for each."""
    return Node.objects.filter(role=Role.WORKER, name=name).order_by("started_at").last()


def database_has_been_steady(now: datetime) -> bool:
    """Whether someone has reached the database for a whole lease. Only then does silence mean death."""
    return Node.objects.filter(seen_at__gt=now - pace.lease() / 2, steady_since__lte=now - pace.lease()).exists()


def known_queues() -> set[str]:
    """The queues of Steadybeat's workers, those that are down for now included."""
    return {
        queue for queues in Node.objects.filter(role=Role.WORKER).values_list("queues", flat=True) for queue in queues
    }


def forget_the_dead(now: datetime) -> list[Node]:
    """Drop the rows of processes long gone, and of those replaced under the same name."""
    silent = Node.objects.filter(seen_at__lt=now - 10 * pace.lease())
    living = set(Node.objects.filter(seen_at__gt=now - pace.lease()).values_list("role", "name"))
    dead = [node for node in silent if node.seen_at < now - REMEMBERED_FOR or (node.role, node.name) in living]
    if dead:
        Node.objects.filter(pk__in=[node.pk for node in dead]).delete()
    return dead
