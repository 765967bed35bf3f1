"""Which runs someone asks for. Pages, the API and commands all make this one object of what was typed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Cause, Job, Scope, Status
from steadybeat.schedules import ScheduleError, parse_duration, parse_instant

NOT_ENQUEUED = "not-enqueued"
"""Stands for all triggers but one."""
_TIME_EXAMPLES = 'write a time ago, such as "7d" or "90m", or a date, such as "2027-01-31" or "2027-01-31 09:00"'


class InvalidFilterError(RefusedError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name}: {problem}")
        self.name = name
        self.problem = problem


@dataclass(frozen=True)
class RunFilter:
    """The runs that meet all of its conditions. An empty one is met by every run."""

    scope: Scope
    job: Job | None = None
    statuses: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None
    """Both are inclusive, and refer to when a run ended. A run that has not ended counts as now."""
    key: str = ""
    cause: str = ""
    trigger: str = ""

    def __post_init__(self) -> None:
        if self.since and self.until and self.since > self.until:
            raise InvalidFilterError("since", "must not be later than until")
        if self.cause:
            _check_choice("cause", self.cause, Cause)

    @property
    def is_empty(self) -> bool:
        return self.scope.is_empty or bool(self.job and not self.scope.includes(self.job))

    @property
    def is_by_end(self) -> bool:
        """Whether its list is in the order in which the runs ended, and not that in which they were created."""
        return bool(self.since or self.until or self.key or self.cause)


def parse_statuses(texts: Iterable[str]) -> tuple[str, ...]:
    """Each text may name several, with commas between them."""
    names = [name.strip() for text in texts for name in text.split(",") if name.strip()]
    for name in names:
        _check_choice("status", name, Status)
    return tuple(status.value for status in Status if status in names)


def parse_range(since: str, until: str, now: datetime, zone: ZoneInfo) -> tuple[datetime | None, datetime | None]:
    """Each is empty, a time ago, a date or a time. A date stands for its whole day in `zone`."""
    return _parse_time("since", since.strip(), now, zone), _parse_time("until", until.strip(), now, zone)


def _parse_time(name: str, text: str, now: datetime, zone: ZoneInfo) -> datetime | None:
    if not text or text.lower() == "now":
        return now if text else None
    is_date = bool(re.match(r"\d+[-/.]\d+[-/.]\d", text))
    try:
        if is_date:
            # In an address, the "+" of an offset becomes a space unless it is escaped.
            instant = parse_instant(
                re.sub(r"(T[\d:.]+) (\d\d:\d\d)$", r"\1+\2", text), zone, end_of_day=name == "until"
            )
            return instant.replace(microsecond=999_999) if name == "until" and ":" not in text else instant
        if text[-1].isalpha():  # A bare number would be read as seconds, although it may be meant as days or a year.
            return now - parse_duration(text.removesuffix(" ago"))
    except ScheduleError as error:
        if is_date:
            raise InvalidFilterError(name, storable_text(str(error))) from None
    raise InvalidFilterError(name, f'"{storable_text(text[:100])}" is not a time; {_TIME_EXAMPLES}')


def _check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in (known := list(choices)):
        raise InvalidFilterError(name, f'"{storable_text(value[:100])}" is unknown; choose from {", ".join(known)}')
