"""Steadybeat: a job platform on Celery. Importing it needs no settings."""

from datetime import UTC, datetime

from steadybeat import schedules
from steadybeat.executors import Executor, RunContext

__all__ = ["Executor", "RunContext", "preview"]


def preview(schedule: str, *, timezone: str = "UTC", after: datetime | None = None, count: int = 10) -> list[datetime]:
    """The next times of a schedule, strictly later than `after` (default: now)."""
    return schedules.preview(schedule, timezone=timezone, after=after or datetime.now(UTC), count=count)
