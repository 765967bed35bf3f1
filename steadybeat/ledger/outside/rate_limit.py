"""Limits the reports of one key, across all processes.

Each report moves the key's `busy_until` ahead by its cost, and is refused if that is too far ahead already.
"""

import math
from datetime import datetime, timedelta

from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import PingKey

COST = timedelta(seconds=1)
REPORTS_FOR_A_SLOT = 4
"""However frequent a job is, each of its slots may have this many."""
BURST = timedelta(seconds=60)
BURST_OF_LOGS = timedelta(seconds=50)
"""Lower, so that a run which logs too much can still report its end."""


class RateLimitedError(RefusedError):
    def __init__(self, wait: timedelta) -> None:
        super().__init__("rate limit exceeded")
        self.seconds = math.floor(wait.total_seconds()) + 1


def check(key: PingKey, now: datetime, *, is_log: bool) -> None:
    if (wait := key.busy_until - now - (BURST_OF_LOGS if is_log else BURST)) >= timedelta():
        raise RateLimitedError(wait)


def count(key: PingKey, now: datetime, between_slots: timedelta | None) -> None:
    cost = min(COST, between_slots / REPORTS_FOR_A_SLOT) if between_slots else COST
    key.busy_until = max(key.busy_until, now) + cost
    key.last_used_at = now
