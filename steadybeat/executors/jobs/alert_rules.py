"""The `alerts` section of a job."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from steadybeat.executors.jobs.fields import Duration, Names, PositiveDuration, Section, lowered


def _off_as_zero(value: Any) -> Any:
    return 0 if value is False or lowered(value) in ("off", "no", "false") else value


DurationOrOff = Annotated[Duration, BeforeValidator(_off_as_zero)]


class AlertRules(Section):
    """A value left as None follows the project's default."""

    enabled: bool | None = None
    channels: Names | None = None
    failed: bool | None = None
    """Notify at the first failure."""
    consecutive_failures: int | None = Field(default=None, ge=1)
    """Notify once the job has failed more often than this in a row."""
    recover_after: Duration | None = None
    remind_after: DurationOrOff | None = None
    overdue: bool | None = None
    overdue_after: PositiveDuration | None = None
    """How long after its slot a run may still be waiting."""
    blocked_after: PositiveDuration | None = None
    """How long a run may last once it has blocked three slots."""
    cycle_limit: PositiveDuration | None = None
    """How long a second-delay cycle may last."""
    slow_after: DurationOrOff | None = None
    stale_after: DurationOrOff | None = None
    on_success: bool | None = None
    sentry_monitor: bool | None = None
