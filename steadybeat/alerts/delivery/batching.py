"""Chooses which of a channel's waiting alerts make up its next message."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

from steadybeat.alerts.models import ENDINGS, Delivery, DeliveryState

FEW = 3
"""Up to this many jobs get a message each."""


class Batch(NamedTuple):
    deliveries: Sequence[Delivery]
    page: uuid.UUID | None
    is_silent: bool = False


def for_chat(waiting: Sequence[Delivery], *, is_busy: bool) -> Batch:
    if not is_busy and len({delivery.alert.subject for delivery in waiting}) <= FEW:
        waiting = [_next_in_line(waiting)]
    return Batch(waiting, next(filter(None, (delivery.alert.incident_id for delivery in waiting)), None))


def for_pager(waiting: Sequence[Delivery], *, is_busy: bool) -> Batch:
    """A page is resolved when all the incidents that it told of have ended."""
    paged = Delivery.objects.filter(channel=waiting[0].channel, state=DeliveryState.SENT).exclude(page=None)
    of_these = paged.filter(alert__incident_id__in=set(filter(None, (item.alert.incident_id for item in waiting))))
    pages: dict[uuid.UUID | None, uuid.UUID | None] = dict(of_these.values_list("alert__incident_id", "page"))
    troubles = [delivery for delivery in waiting if delivery.alert.rule not in ENDINGS]
    if unpaged := [delivery for delivery in troubles if delivery.alert.incident_id not in pages]:
        return for_chat(unpaged, is_busy=is_busy)
    kind = troubles or waiting
    page = pages.get(_next_in_line(kind).alert.incident_id)
    same_page = [delivery for delivery in kind if pages.get(delivery.alert.incident_id) == page]
    is_silent = not troubles and (not page or paged.filter(page=page, alert__incident__closed_at=None).exists())
    return Batch(same_page, page, is_silent)


def _next_in_line(waiting: Sequence[Delivery]) -> Delivery:
    """A job's alerts keep their order, but one that the service keeps refusing holds up no other job's."""
    firsts = {delivery.alert.subject: delivery for delivery in reversed(waiting)}
    return min(firsts.values(), key=lambda delivery: (delivery.attempts, delivery.pk))
