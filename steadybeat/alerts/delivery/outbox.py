"""Takes each channel's next message out of the outbox, and records how sending it went."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import F, Max, Min, QuerySet

from steadybeat.alerts.delivery import batching, messages
from steadybeat.alerts.delivery.channels import Channel
from steadybeat.alerts.models import UNDELIVERED, ChannelState, Delivery, DeliveryState
from steadybeat.config import number_option
from steadybeat.ledger import nodes, pace
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node
from steadybeat.ledger.transaction import Transaction, transaction

DIGEST_LIMIT = 10_000
LONGEST_BACKOFF = 60
LONGEST_GATHERING = 5
"""In spans of the quiet that ends a gathering."""
REST_DOUBLINGS = 3
SINGLES_A_MINUTE = 10
OFTEN = 8
"""After this many failed attempts, the fault may lie in what a message says."""


@dataclass(frozen=True)
class Consignment:
    channel: str
    sender: uuid.UUID
    delivery_ids: Sequence[int]
    message: messages.Message | None
    """None if there is nothing to say yet, as when one job of a pager's digest recovers."""
    is_often_refused: bool


def gather_window() -> timedelta:
    """Alerts wait until none has come for this long, so that those of one cause travel together."""
    return timedelta(seconds=number_option("ALERT_GATHER_SECONDS", 2, least=0))


def digest_interval(digests: int) -> timedelta:
    first = number_option("ALERT_DIGEST_SECONDS", 15, least=0)
    return timedelta(seconds=first * 2 ** min(digests - 1, REST_DOUBLINGS))


def backoff(failures: int) -> timedelta:
    return timedelta(seconds=min(1.5 ** min(failures - 1, 20), LONGEST_BACKOFF))


def ripe_channels() -> set[str]:
    """The channels whose alerts have finished gathering."""
    waiting = Delivery.objects.filter(state__in=UNDELIVERED).values_list("channel")
    if not (spans := list(waiting.annotate(first=Min("created_at"), last=Max("created_at")))):
        return set()
    now, quiet = database.now(), gather_window()
    resting = set(ChannelState.objects.filter(ready_at__gt=now).values_list("name", flat=True))
    ripe = {name for name, first, last in spans if now - last >= quiet or now - first >= LONGEST_GATHERING * quiet}
    return ripe - resting


def take(channel: Channel, sender: uuid.UUID) -> Consignment | None:
    """The channel's next message. Until it is settled, or its sender has died, nobody else sends there."""
    with transaction() as txn:
        state = _lock(txn, channel.name)
        if (state.ready_at and state.ready_at > txn.now) or not _is_free(state, sender, txn.now):
            return None
        waiting = list(_undelivered(channel.name).select_related("alert").order_by("id")[:DIGEST_LIMIT])
        if not waiting:
            return None
        if state.digests and state.ready_at and txn.now > state.ready_at + digest_interval(state.digests):
            state.digests = 0
        state.recent = [moment for moment in state.recent if moment > txn.now.timestamp() - 60]
        is_busy = bool(state.digests) or len(state.recent) + len(waiting) > SINGLES_A_MINUTE
        batch = (batching.for_pager if channel.is_pager else batching.for_chat)(waiting, is_busy=is_busy)
        ids = [delivery.pk for delivery in batch.deliveries]
        page = batch.page if channel.is_pager else None
        Delivery.objects.filter(pk__in=ids).update(state=DeliveryState.SENDING, attempts=F("attempts") + 1, page=page)
        state.sender = sender
    alerts = [delivery.alert for delivery in batch.deliveries]
    message = None if batch.is_silent else messages.compose(alerts, batch.page)
    return Consignment(channel.name, sender, ids, message, batch.deliveries[0].attempts >= OFTEN)


def record_result(consignment: Consignment, error: str) -> None:
    with transaction() as txn:
        state = _lock(txn, consignment.channel)
        deliveries = _undelivered(consignment.channel).filter(pk__in=consignment.delivery_ids)
        if not error:
            deliveries.update(state=DeliveryState.SENT, sent_at=txn.now)
        if state.sender != consignment.sender:
            return
        state.sender = None
        if error:
            deliveries.update(state=DeliveryState.PENDING, last_error=error)
            state.failures += 1
            state.ready_at = txn.now + backoff(state.failures)
        elif consignment.message:
            state.failures = 0
            state.digests = state.digests + 1 if len(consignment.delivery_ids) > 1 else 0
            state.recent = [*state.recent, txn.now.timestamp()]
            # With its allowance used up, a channel rests too, or a trickle would never fill a digest.
            if state.digests or len(state.recent) >= SINGLES_A_MINUTE:
                state.ready_at = txn.now + digest_interval(state.digests or 1)


def _undelivered(channel: str) -> QuerySet[Delivery]:
    return Delivery.objects.filter(state__in=UNDELIVERED, channel=channel)


def _lock(txn: Transaction, name: str) -> ChannelState:
    if not (found := txn.lock(ChannelState, "name = %s", [name])):
        ChannelState.objects.bulk_create([ChannelState(name=name)], ignore_conflicts=True)
        found = txn.lock(ChannelState, "name = %s", [name])
    txn.read_clock_again()
    return found[0]


def _is_free(state: ChannelState, sender: uuid.UUID, now: datetime) -> bool:
    if state.sender in (None, sender):
        return True
    # One that is stopping may still be finishing its message, so only silence counts.
    is_alive = Node.objects.filter(pk=state.sender, seen_at__gt=now - pace.lease()).exists()
    return not is_alive and nodes.database_has_been_steady(now)
