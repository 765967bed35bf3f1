"""Claims each channel's next message from the outbox, as one alert or a digest, and records the result."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import F, Max, Min, QuerySet

from steadybeat.alerts.delivery import messages
from steadybeat.alerts.delivery.channels import Channel
from steadybeat.alerts.models import CLOSING_RULES, UNDELIVERED, ChannelState, Delivery, DeliveryState
from steadybeat.config import number_option
from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node
from steadybeat.ledger.transaction import transaction

MAX_DIGEST_SIZE = 10_000
MAX_BACKOFF_SECONDS = 60
MAX_GATHER_WINDOWS = 5
"""A steady stream of alerts delays a message by at most this many gather windows."""
DIGEST_INTERVAL_DOUBLINGS = 3
MESSAGES_PER_MINUTE = 10
"""Beyond this rate, a channel gets digests."""
MAX_SUBJECTS_WITHOUT_DIGEST = 3
"""Alerts about up to this many jobs are sent one by one."""
ATTEMPTS_BEFORE_FALLBACK = 8
"""After this many failed attempts, the service may be rejecting the message's text, so it is also tried without."""


@dataclass(frozen=True)
class OutgoingMessage:
    channel: str
    sender: uuid.UUID
    delivery_ids: Sequence[int]
    message: messages.Message | None
    """None if the deliveries need no message, as when only one job of a pager's digest has recovered."""
    needs_fallback: bool


class _Batch(NamedTuple):
    """The deliveries that go into one message."""

    deliveries: Sequence[Delivery]
    page: uuid.UUID | None
    is_silent: bool = False


def gather_window() -> timedelta:
    """Alerts wait until no new one has come for this long, so that alerts with one cause are sent together."""
    return timedelta(seconds=number_option("ALERT_GATHER_SECONDS", 2, least=0))


def digest_interval(digests: int) -> timedelta:
    """How long a channel gets no message after this many digests in a row."""
    first = number_option("ALERT_DIGEST_SECONDS", 15, least=0)
    return timedelta(seconds=first * 2 ** min(digests - 1, DIGEST_INTERVAL_DOUBLINGS))


def backoff(failures: int) -> timedelta:
    return timedelta(seconds=min(1.5 ** min(failures - 1, 20), MAX_BACKOFF_SECONDS))


def ready_channels() -> set[str]:
    """The channels that have waiting alerts, whose gather window is over, and that are not throttled."""
    waiting = Delivery.objects.filter(state__in=UNDELIVERED).values_list("channel")
    if not (spans := list(waiting.annotate(first=Min("created_at"), last=Max("created_at")))):
        return set()
    now = database.now()
    window = gather_window()
    throttled = set(ChannelState.objects.filter(ready_at__gt=now).values_list("name", flat=True))
    ready = {name for name, first, last in spans if now - last >= window or now - first >= MAX_GATHER_WINDOWS * window}
    return ready - throttled


def claim(channel: Channel, sender: uuid.UUID) -> OutgoingMessage | None:
    """Claim the channel's next message. No other node sends there until the result is recorded or the sender dies."""
    with transaction() as txn:
        state = txn.lock_or_create(ChannelState, channel.name)
        if (state.ready_at and state.ready_at > txn.now) or not _is_free(state, sender, txn.now):
            return None
        waiting = list(_undelivered(channel.name).select_related("alert").order_by("id")[:MAX_DIGEST_SIZE])
        if not waiting:
            return None
        if state.digests and state.ready_at and txn.now > state.ready_at + digest_interval(state.digests):
            state.digests = 0
        state.recent = [moment for moment in state.recent if moment > txn.now.timestamp() - 60]
        is_busy = bool(state.digests) or len(state.recent) + len(waiting) > MESSAGES_PER_MINUTE
        batch = (_pager_batch if channel.is_pager else _chat_batch)(waiting, is_busy=is_busy)
        ids = [delivery.pk for delivery in batch.deliveries]
        page = batch.page if channel.is_pager else None
        Delivery.objects.filter(pk__in=ids).update(state=DeliveryState.SENDING, attempts=F("attempts") + 1, page=page)
        state.sender = sender
    alerts = [delivery.alert for delivery in batch.deliveries]
    message = None if batch.is_silent else messages.compose(alerts, batch.page)
    return OutgoingMessage(channel.name, sender, ids, message, batch.deliveries[0].attempts >= ATTEMPTS_BEFORE_FALLBACK)


def record_result(outgoing: OutgoingMessage, error: str) -> None:
    with transaction() as txn:
        state = txn.lock_or_create(ChannelState, outgoing.channel)
        deliveries = _undelivered(outgoing.channel).filter(pk__in=outgoing.delivery_ids)
        if not error:
            deliveries.update(state=DeliveryState.SENT, sent_at=txn.now)
        if state.sender != outgoing.sender:
            return
        state.sender = None
        if error:
            deliveries.update(state=DeliveryState.PENDING, last_error=error)
            state.failures += 1
            state.ready_at = txn.now + backoff(state.failures)
        elif outgoing.message:
            state.failures = 0
            state.digests = state.digests + 1 if len(outgoing.delivery_ids) > 1 else 0
            state.recent = [*state.recent, txn.now.timestamp()]
            # Also pause at the rate limit. Otherwise a slow stream of alerts would never form a digest.
            if state.digests or len(state.recent) >= MESSAGES_PER_MINUTE:
                state.ready_at = txn.now + digest_interval(state.digests or 1)


def _undelivered(channel: str) -> QuerySet[Delivery]:
    return Delivery.objects.filter(state__in=UNDELIVERED, channel=channel)


def _is_free(state: ChannelState, sender: uuid.UUID, now: datetime) -> bool:
    if state.sender in (None, sender):
        return True
    # A sender that is shutting down may still be sending, so take over only once its heartbeats have stopped.
    is_alive = Node.objects.filter(pk=state.sender, seen_at__gt=now - nodes.lease()).exists()
    return not is_alive and nodes.database_has_been_reachable(now)


def _chat_batch(waiting: Sequence[Delivery], *, is_busy: bool) -> _Batch:
    if not is_busy and len({delivery.alert.subject for delivery in waiting}) <= MAX_SUBJECTS_WITHOUT_DIGEST:
        waiting = [_next_delivery(waiting)]
    return _Batch(waiting, next(filter(None, (delivery.alert.incident_id for delivery in waiting)), None))


def _pager_batch(waiting: Sequence[Delivery], *, is_busy: bool) -> _Batch:
    """New problems go first. A page is resolved only when all the incidents that it covers have ended."""
    paged = Delivery.objects.filter(channel=waiting[0].channel, state=DeliveryState.SENT).exclude(page=None)
    earlier = paged.filter(alert__incident_id__in=set(filter(None, (item.alert.incident_id for item in waiting))))
    pages: dict[uuid.UUID | None, uuid.UUID | None] = dict(earlier.values_list("alert__incident_id", "page"))
    problems = [delivery for delivery in waiting if delivery.alert.rule not in CLOSING_RULES]
    if unpaged := [delivery for delivery in problems if delivery.alert.incident_id not in pages]:
        return _chat_batch(unpaged, is_busy=is_busy)
    candidates = problems or waiting
    page = pages.get(_next_delivery(candidates).alert.incident_id)
    same_page = [delivery for delivery in candidates if pages.get(delivery.alert.incident_id) == page]
    is_silent = not problems and (not page or paged.filter(page=page, alert__incident__closed_at=None).exists())
    return _Batch(same_page, page, is_silent)


def _next_delivery(waiting: Sequence[Delivery]) -> Delivery:
    """Each job's alerts stay in order, but an alert that keeps being rejected does not block other jobs' alerts."""
    firsts = {delivery.alert.subject: delivery for delivery in reversed(waiting)}
    return min(firsts.values(), key=lambda delivery: (delivery.attempts, delivery.pk))
