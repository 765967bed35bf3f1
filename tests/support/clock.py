"""Sets the database's clock, for tests that call the ledger in process."""

from datetime import UTC, datetime, timedelta

from steadybeat.ledger.db import clock_estimate, database


def at(text):
    """An instant in UTC. A bare time of day is on 2026-06-01, a Monday."""
    instant = datetime.fromisoformat(text if "-" in text[:5] else f"2026-06-01 {text}")
    return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)


class Clock:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(database, "now", lambda: self.now)
        monkeypatch.setattr(clock_estimate, "now", lambda: self.now)
        self.set("00:00")

    def set(self, instant):
        self.now = at(instant) if isinstance(instant, str) else instant
        text = self.now.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
        self._monkeypatch.setitem(database.CLOCK_SQL, "postgresql", f"TIMESTAMPTZ '{text}+00'")
        self._monkeypatch.setitem(database.CLOCK_SQL, "mysql", f"TIMESTAMP '{text}'")

    def advance(self, **duration):
        self.set(self.now + timedelta(**duration))
