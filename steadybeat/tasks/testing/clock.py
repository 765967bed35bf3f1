"""Puts the ledger's clock forward, so that a test need not wait for a delay."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from steadybeat.ledger.db import clock_estimate, database

_REAL_SQL = dict(database.CLOCK_SQL)
_SHIFTED_SQL = {"postgresql": "({} + {} * INTERVAL '1 microsecond')", "mysql": "({} + INTERVAL {} MICROSECOND)"}


class Clock:
    """It keeps ticking, so that a time which the code under test has just read is never ahead of it."""

    def __init__(self) -> None:
        self._ahead = timedelta()

    @contextmanager
    def applied(self) -> Iterator[None]:
        from unittest import mock  # Slow to import, and every process imports this module.

        read = database.now

        def now() -> datetime:
            return read() if database.connection().vendor in _REAL_SQL else read() + self._ahead

        with (
            mock.patch.dict(database.CLOCK_SQL, self._sql()),
            mock.patch.object(database, "now", now),
            mock.patch.object(clock_estimate, "now", now),
        ):
            yield

    def advance_to(self, instant: datetime) -> None:
        """Call only while the clock is applied."""
        self._ahead += max(instant - database.now(), timedelta())
        database.CLOCK_SQL.update(self._sql())

    def _sql(self) -> dict[str, str]:
        microseconds = self._ahead // timedelta(microseconds=1)
        return {vendor: _SHIFTED_SQL[vendor].format(real, microseconds) for vendor, real in _REAL_SQL.items()}
