"""Who fires django-celery-beat's rows: Steadybeat, or the stock scheduler. Never both.

Until a Steadybeat beat takes charge, and whenever a stock beat is alive, the rows' jobs are disabled.
"""

from datetime import datetime, timedelta

from django.db.models import F, Max
from pydantic import BaseModel

from steadybeat.ledger import nodes, pace, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Node, Origin, Role
from steadybeat.ledger.models.periodic_task import Mirror
from steadybeat.ledger.transaction import transaction

CHARGE, DUTY = "bridge.charge", "bridge.duty"
_PAGE = 900
STOCK_SAVES_WITHIN = timedelta(minutes=5)


class Handover(BaseModel):
    since: datetime | None = None
    """The switch; None while the rows are the stock scheduler's."""
    earlier: datetime | None = None
    """The switch before that one."""
    is_settled: bool = False
    """Whether every row has been taken over since the switch."""
    stock_seen_at: datetime | None = None
    """The last sign of a stock beat that has not stopped cleanly."""
    stock_stopped_at: datetime | None = None
    """When it stopped cleanly, leaving all its runs in the rows."""

    def stock_may_have_sent(self, slot: datetime) -> bool:
        """Whether a stock beat was killed so soon after this slot that it may not have saved the fact."""
        seen = self.stock_seen_at
        return seen is not None and seen - STOCK_SAVES_WITHIN <= slot <= seen + 2 * pace.heartbeat()


def current() -> Handover:
    return Handover.model_validate(Marker.objects.filter(name=CHARGE).values_list("value", flat=True).first() or {})


def take(beat: Node) -> Handover:
    """Make the switch, unless a stock beat may be alive."""
    with transaction() as txn:
        marker = txn.lock_marker(CHARGE)
        charge = Handover.model_validate(marker.value or {})
        # After a database outage, the stock beat gets a whole lease to show itself.
        recovered = [beat.steady_since] if beat.steady_since > beat.started_at else []
        if charge.since or (charge.stock_seen_at and txn.now - max([charge.stock_seen_at, *recovered]) < pace.lease()):
            return charge
        charge = charge.model_copy(update={"since": txn.now, "is_settled": False})
        marker.value = charge.model_dump(mode="json")
        return charge


def settle(charge: Handover) -> None:
    _change(is_settled=True, only_if=charge)


def hand_back(*, stock_is_alive: bool) -> bool:
    """Stop firing the rows. True if any was still Steadybeat's."""
    with transaction() as txn:
        marker = txn.lock_marker(CHARGE)
        was = Handover.model_validate(marker.value or {})
        earlier = was.since if was.since and was.is_settled else was.earlier
        charge = Handover(earlier=earlier, stock_seen_at=txn.now if stock_is_alive else None)
        marker.value = charge.model_dump(mode="json")
    return _disarm() or was.since is not None


def report_stock_stopped() -> None:
    _change(stock_seen_at=None, stock_stopped_at=database.now())


def last_sign_of_charge(charge: Handover) -> datetime | None:
    """The latest instant at which Steadybeat is known to have had the rows. A beat that has yet to tick is no sign."""
    signs = [
        charge.since,
        Node.objects.filter(role=Role.BEAT, seen_at__gt=F("started_at")).aggregate(last=Max("seen_at"))["last"],
        Job.objects.filter(origin=Origin.BRIDGE).aggregate(last=Max("last_run_at"))["last"],
    ]
    return max(filter(None, signs), default=None)


def try_to_lead(beat: Node) -> bool:
    """One beat at a time reconciles and writes back, and keeps the duty for as long as it lives."""
    holder = Marker.objects.filter(name=DUTY).values_list("value", flat=True).first()
    if holder == str(beat.pk):
        return True
    if holder and nodes.live(Role.BEAT, database.now()).filter(pk=holder).exists():
        return False
    with transaction() as txn:
        marker = txn.lock_marker(DUTY)
        if marker.value == holder:
            marker.value = str(beat.pk)
        return bool(marker.value == str(beat.pk))


def _change(*, only_if: Handover | None = None, **changes: object) -> None:
    with transaction() as txn:
        marker = txn.lock_marker(CHARGE)
        charge = Handover.model_validate(marker.value or {})
        if only_if is None or charge == only_if:
            marker.value = charge.model_copy(update=changes).model_dump(mode="json")


def _disarm() -> bool:
    found = False
    while ids := list(Mirror.objects.filter(armed=True).order_by("pk").values_list("pk", flat=True)[:_PAGE]):
        found = True
        with transaction() as txn:
            mirrors = txn.lock(Mirror, f"id IN ({sql.marks(ids)}) ORDER BY id", ids)
            Job.objects.filter(pk__in=[mirror.job_id for mirror in mirrors]).update(enabled=False, next_run_at=None)
            Mirror.objects.filter(pk__in=ids).update(armed=False)
    return found
