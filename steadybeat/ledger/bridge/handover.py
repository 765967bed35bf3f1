"""Records who fires django-celery-beat's rows: Steadybeat or the stock scheduler, never both.

The rows' jobs are disabled until a Steadybeat beat takes over (the switch), and whenever a stock beat is alive.
"""

from datetime import datetime, timedelta

from django.db.models import F, Max
from pydantic import BaseModel

from steadybeat.ledger import nodes, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Node, NodeKind, Origin
from steadybeat.ledger.models.periodic_task import Mirror
from steadybeat.ledger.transaction import transaction

STATE_MARKER = "bridge.charge"
LEADER_MARKER = "bridge.duty"
_PAGE = 900
STOCK_SAVES_WITHIN = timedelta(minutes=5)
"""How long the stock scheduler may take to save a run that it has sent to its row."""


class Handover(BaseModel):
    since: datetime | None = None
    """The time of the switch. None while the stock scheduler fires the rows."""
    earlier: datetime | None = None
    """The time of the previous switch."""
    is_settled: bool = False
    """Whether every row has been taken over since the switch."""
    stock_seen_at: datetime | None = None
    """The last heartbeat of a stock beat that has not stopped cleanly."""
    stock_stopped_at: datetime | None = None
    """When the stock beat stopped cleanly, with all its runs saved to the rows."""

    def stock_may_have_sent(self, slot: datetime) -> bool:
        """Whether a stock beat was killed so soon after this slot that it may have sent it without saving that."""
        seen = self.stock_seen_at
        return seen is not None and seen - STOCK_SAVES_WITHIN <= slot <= seen + 2 * nodes.heartbeat_interval()


def current() -> Handover:
    return Handover.model_validate(Marker.read(STATE_MARKER) or {})


def take(beat: Node) -> Handover:
    """Make the switch, unless a stock beat may be alive. Returns the resulting state."""
    with transaction() as txn:
        marker = txn.lock_marker(STATE_MARKER)
        state = Handover.model_validate(marker.value or {})
        # After a database outage, the stock beat gets a whole lease to send a heartbeat.
        recovered = [beat.steady_since] if beat.steady_since > beat.started_at else []
        if state.since or (state.stock_seen_at and txn.now - max([state.stock_seen_at, *recovered]) < nodes.lease()):
            return state
        state = state.model_copy(update={"since": txn.now, "is_settled": False})
        marker.value = state.model_dump(mode="json")
        return state


def mark_settled(state: Handover) -> None:
    """Record that every row has been taken over, unless the state has changed since `state` was read."""
    _change(is_settled=True, only_if=state)


def hand_back(*, stock_is_alive: bool) -> bool:
    """Stop firing the rows. Returns whether Steadybeat was still firing any."""
    with transaction() as txn:
        marker = txn.lock_marker(STATE_MARKER)
        was = Handover.model_validate(marker.value or {})
        earlier = was.since if was.since and was.is_settled else was.earlier
        state = Handover(earlier=earlier, stock_seen_at=txn.now if stock_is_alive else None)
        marker.value = state.model_dump(mode="json")
    return _disarm() or was.since is not None


def report_stock_stopped() -> None:
    _change(stock_seen_at=None, stock_stopped_at=database.now())


def last_active_at(state: Handover) -> datetime | None:
    """The latest time at which Steadybeat is known to have run the rows. A beat counts only once it has ticked."""
    times = [
        state.since,
        Node.objects.filter(role=NodeKind.BEAT, seen_at__gt=F("started_at")).aggregate(last=Max("seen_at"))["last"],
        Job.objects.filter(origin=Origin.BRIDGE).aggregate(last=Max("last_run_at"))["last"],
    ]
    return max(filter(None, times), default=None)


def try_to_lead(beat: Node) -> bool:
    """Whether this beat is now the leader, which alone reconciles and writes back. It leads for as long as it lives."""
    leader = Marker.read(LEADER_MARKER)
    if leader == str(beat.pk):
        return True
    if leader and nodes.live(NodeKind.BEAT, database.now()).filter(pk=leader).exists():
        return False
    with transaction() as txn:
        marker = txn.lock_marker(LEADER_MARKER)
        if marker.value == leader:
            marker.value = str(beat.pk)
        return bool(marker.value == str(beat.pk))


def _change(*, only_if: Handover | None = None, **changes: object) -> None:
    with transaction() as txn:
        marker = txn.lock_marker(STATE_MARKER)
        state = Handover.model_validate(marker.value or {})
        if only_if is None or state == only_if:
            marker.value = state.model_copy(update=changes).model_dump(mode="json")


def _disarm() -> bool:
    """Disable the jobs of all armed mirrors. Returns whether there were any."""
    found = False
    while ids := list(Mirror.objects.filter(armed=True).order_by("pk").values_list("pk", flat=True)[:_PAGE]):
        found = True
        with transaction() as txn:
            mirrors = txn.lock(Mirror, f"id IN ({sql.marks(ids)}) ORDER BY id", ids)
            Job.objects.filter(pk__in=[mirror.job_id for mirror in mirrors]).update(enabled=False, next_run_at=None)
            Mirror.objects.filter(pk__in=ids).update(armed=False)
    return found
