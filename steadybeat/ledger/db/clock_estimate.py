"""Tells the database's time without a query for each call, from a recent reading and the monotonic clock."""

import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from steadybeat.ledger.db import database

DRIFT = 0.001
"""Twice the most by which NTP slews a clock."""
READING_SECONDS = 1


class _Reading(NamedTuple):
    at: datetime
    asked: float
    answered: float


_reading = _Reading(datetime.now(UTC), time.monotonic(), time.monotonic() - READING_SECONDS)
_previous = datetime.min.replace(tzinfo=UTC)


def now() -> datetime:
    """The database's time, or a little before it. It does not step back, so ids made from it keep their order."""
    global _reading, _previous
    if time.monotonic() - _reading.answered >= READING_SECONDS:
        database.connection().ensure_connection()
        asked = time.monotonic()
        _reading = _Reading(database.now(), asked, time.monotonic())
    at, _, answered = _reading
    estimate = at + timedelta(seconds=(time.monotonic() - answered) * (1 - DRIFT))
    # A larger step means that the database's clock has been set back.
    if not 0 < (_previous - estimate).total_seconds() < READING_SECONDS:
        _previous = estimate
    return _previous


def latest() -> datetime:
    """The database's time, or a little after it. It makes no query, so `now` must have been called before."""
    at, asked, _ = _reading
    return at + timedelta(seconds=(time.monotonic() - asked) * (1 + DRIFT))
