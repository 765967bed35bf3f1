"""The part of a job's definition that says when it may run and what happens around a run."""

import re
from datetime import date, timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator

from steadybeat.executors.jobs.fields import Duration, Names, PositiveDuration, Section, listed, lowered
from steadybeat.executors.jobs.limits import Concurrency, Limit, Locks, Rate, read_concurrency, read_rate
from steadybeat.schedules import Timetable

TIMING_FIELDS = ("start", "end", "initial_delay", "between", "only_on", "calendar", "days_off", "spread")
SHARD_LIMIT = 100_000
COUNT_LIMIT = 1_000_000_000


class Overlap(StrEnum):
    SKIP = "skip"
    QUEUE = "queue"
    REPLACE = "replace"
    ALLOW = "allow"


class Misfire(StrEnum):
    ONCE = "once"
    SKIP = "skip"
    ALL = "all"


def _count_or(word: str, minimum: int) -> BeforeValidator:
    def read(value: Any) -> int | str:
        text = str(value).strip().lower()
        if text == word:
            return word
        if not (text.isdecimal() and len(text) < 12 and minimum <= int(text) <= COUNT_LIMIT):
            raise ValueError(f'must be a whole number from {minimum} to {COUNT_LIMIT:,}, or "{word}"')
        return int(text)

    return BeforeValidator(read)


class Retry(Section):
    attempts: Annotated[int | Literal["unlimited"], _count_or("unlimited", 1)] = 1
    """Includes the first attempt."""
    delay: Duration = timedelta(seconds=10)
    backoff: float = Field(default=1, ge=1, le=100)
    max_delay: Duration | None = None
    """Default: an hour, or `delay` if that is longer."""

    def wait_after(self, attempts_made: int) -> timedelta | None:
        """How long until the next attempt, or None if there is none."""
        if self.attempts != "unlimited" and attempts_made >= self.attempts:
            return None
        cap = max(self.delay, timedelta(hours=1)) if self.max_delay is None else self.max_delay
        try:
            return min(self.delay * self.backoff ** (attempts_made - 1), cap)
        except OverflowError:
            return cap


class PartPolicy(Section):
    concurrency: int = Field(default=16, ge=1, le=10_000)
    retry: Retry = Retry()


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


class Policy(Section):
    start: str | None = None
    end: str | None = None
    initial_delay: Duration | None = None
    between: tuple[str, str] | None = None
    only_on: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    calendar: str | None = None
    days_off: Annotated[tuple[date, ...], BeforeValidator(listed)] = ()
    spread: Duration | None = None

    overlap: Annotated[Overlap, BeforeValidator(lowered)] = Overlap.SKIP
    misfire: Annotated[Misfire, BeforeValidator(lowered)] = Misfire.ONCE
    misfire_grace: PositiveDuration = timedelta(seconds=60)
    retry: Retry = Retry()
    timeout: PositiveDuration | None = None
    cancel_grace: Duration = timedelta(seconds=10)
    expires: PositiveDuration | None = None
    concurrency: Annotated[Concurrency | None, BeforeValidator(read_concurrency)] = None
    rate: Annotated[Rate | None, BeforeValidator(read_rate)] = None
    locks: Locks = ()
    """Names, or names with their number of places. See `lock_sizes`."""
    queue: str | None = Field(default=None, pattern=r"^[\w.:@-]{1,200}$")
    per_process: int = Field(default=1, ge=1, le=10_000)
    keep_runs: Annotated[int | Literal["all"], _count_or("all", 0)] = 300
    keep_for: PositiveDuration | None = None
    parameters: Names = ()
    """The settings that an operator may set for one run."""
    alerts: AlertRules = AlertRules()

    broadcast: bool = False
    shards: int | tuple[JsonValue, ...] | None = None
    parts: PartPolicy = PartPolicy()

    @field_validator("start", "end", mode="before")
    @classmethod
    def _instant_as_text(cls, value: Any) -> Any:
        return value.isoformat() if isinstance(value, date) else value

    @field_validator("between", mode="before")
    @classmethod
    def _window_as_pair(cls, value: Any) -> Any:
        pair = re.split(r"\s*(?:[-\N{EN DASH},]|\bto\b|\band\b)\s*", value.strip()) if isinstance(value, str) else value
        if pair is not None and not (isinstance(pair, list | tuple) and len(pair) == 2):
            raise ValueError('must be two times of day, such as "22:00-06:00"')
        return pair and [str(time_of_day) for time_of_day in pair]

    @field_validator("shards", mode="before")
    @classmethod
    def _shard_count_or_parameters(cls, value: Any) -> Any:
        if isinstance(value, str) and value.strip().isdecimal():
            value = int(value)
        count = len(value) if isinstance(value, list | tuple) else value
        if value is not None and not (type(count) is int and 1 <= count <= SHARD_LIMIT):
            raise ValueError(f"must be a count from 1 to {SHARD_LIMIT:,}, or a list of as many parameters")
        return value

    @property
    def runs_side_by_side(self) -> bool:
        """Whether the job's runs may overlap. Otherwise they take turns."""
        return self.overlap is Overlap.ALLOW or self.concurrency is not None

    @property
    def lock_sizes(self) -> dict[str, int]:
        return dict(self.locks) if isinstance(self.locks, dict) else dict.fromkeys(self.locks, 1)

    @property
    def limits(self) -> dict[str, Limit]:
        """`concurrency` and `rate`, as far as they are set."""
        return {key: limit for key, limit in (("concurrency", self.concurrency), ("rate", self.rate)) if limit}

    @property
    def limited_per(self) -> tuple[str, ...]:
        """The settings for each of whose values a limit counts separately."""
        return tuple(sorted({limit.per for limit in self.limits.values() if limit.per}))

    def timetable_for(self, schedule: str, timezone: str, name: str) -> Timetable:
        return Timetable.build(
            schedule,
            timezone=timezone,
            start=self.start,
            end=self.end,
            initial_delay=self.initial_delay,
            between=self.between,
            only_on=self.only_on,
            calendar=self.calendar,
            days_off=self.days_off,
            spread=self.spread,
            seed=name if self.spread else "",
        )
