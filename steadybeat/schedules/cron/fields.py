"""One field of a cron expression, expanded to the numbers that it stands for."""

import re
from dataclasses import dataclass

from steadybeat.schedules.errors import ScheduleError
from steadybeat.schedules.instants import WEEKDAYS

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
CRON_WEEKDAYS = (WEEKDAYS[-1], *WEEKDAYS[:-1])

_ITEM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\w*))?", re.ASCII)
# Celery parses the start of an item and ignores the rest. Existing periodic tasks may rely on that.
_CELERY_ITEM = re.compile(r"(?:\*(?=/|$)|(\w+?)-(\w+))(?:/(\w*))?")
_CELERY_NAMES = {
    **{name[:3]: number for number, name in enumerate(MONTHS, 1)},
    **{name[:3]: number for number, name in enumerate(CRON_WEEKDAYS)},
}


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def expand(self, text: str) -> tuple[int, ...]:
        return tuple(sorted({value for item in text.split(",") for value in self._expand_item(item)}))

    def expand_like_celery(self, text: str) -> tuple[int, ...]:
        values: set[int] = set()
        for item in text.split(","):
            if match := _CELERY_ITEM.match(item):
                first, last, step = match.groups()
                ends = (self._celery_number(first), self._celery_number(last)) if first else None
                values.update(self._between(*ends or (self.low, self.high))[:: self.step(step)])
            else:
                values.add(self._celery_number(item))
        return tuple(sorted(values))

    def number(self, text: str) -> int:
        for number, name in enumerate(self.names, self.low):
            if text.lower() in (name, name[:3]):
                return number
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise self._syntax_error(text)
        return self._within_range(int(text))

    def _expand_item(self, item: str) -> list[int]:
        match = _ITEM.fullmatch(item)
        if not match:
            raise self._syntax_error(item)
        first, last, step = match.groups()
        start = self.number(first) if first else self.low
        if first and not last and step is None:
            return [start]
        return self._between(start, self.number(last) if last else self.high)[:: self.step(step)]

    def _between(self, start: int, end: int) -> list[int]:
        if start <= end:
            return list(range(start, end + 1))
        if self is YEAR:
            raise ScheduleError(f"year range {start}-{end} runs backwards; write {end}-{start}")
        # In Unix cron both 0 and 7 are Sunday, and a range that wraps must count it only once.
        highest = 6 if self is UNIX_WEEKDAY else self.high
        return [*range(start, highest + 1), *range(self.low, end + 1)]

    def step(self, text: str | None) -> int:
        if text is None:
            return 1
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) == 0:
            raise ScheduleError(f'{self.name} step "/{text}" needs a whole number from 1 up, as in "*/5"')
        return int(text)

    def _celery_number(self, text: str) -> int:
        if text[:3] in _CELERY_NAMES:
            return self._within_range(_CELERY_NAMES[text[:3]])
        return self.number(text.removeprefix("+"))

    def _within_range(self, number: int) -> int:
        if not self.low <= number <= self.high:
            sunday = f" ({self.low} is Sunday)" if self.names == CRON_WEEKDAYS else ""
            raise ScheduleError(f"{self.name} {number} is outside {self.low}-{self.high}{sunday}")
        return number

    def _syntax_error(self, text: str) -> ScheduleError:
        if not text:
            return ScheduleError(f"{self.name} has an empty item; remove the stray comma")
        if text == "?":
            return ScheduleError(
                f'{self.name} cannot be "?", which stands alone for day of month or day of week '
                "(with six or seven fields, seconds come first)"
            )
        names = f" or {self.names[0][:3].upper()}-{self.names[-1][:3].upper()}" if self.names else ""
        return ScheduleError(f'{self.name} "{text}" is not a value or range within {self.low}-{self.high}{names}')


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = Field("day of month", 1, 31)
MONTH = Field("month", 1, 12, MONTHS)
YEAR = Field("year", 1970, 2199)
UNIX_WEEKDAY = Field("day of week", 0, 7, CRON_WEEKDAYS)
QUARTZ_WEEKDAY = Field("day of week", 1, 7, CRON_WEEKDAYS)
CELERY_WEEKDAY = Field("day of week", 0, 6, CRON_WEEKDAYS)


def runs_of(values: tuple[int, ...]) -> list[tuple[int, int]]:
    """Sorted numbers as ranges: 1, 2, 3, 5 gives (1, 3) and (5, 5)."""
    starts = [value for value in values if value - 1 not in values]
    ends = [value for value in values if value + 1 not in values]
    return list(zip(starts, ends, strict=True))
