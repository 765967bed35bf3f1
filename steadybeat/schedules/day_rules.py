"""The days that `only_on`, `calendar` and `days_off` allow."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache

from steadybeat.schedules.calendars import Calendar, parse_calendar, working_days
from steadybeat.schedules.cron.wording import listed
from steadybeat.schedules.durations import counted
from steadybeat.schedules.errors import ScheduleError, suggestion
from steadybeat.schedules.instants import WEEKDAY_NUMBERS, WEEKDAYS

_WEEK_PARTS = {"weekdays": range(1, 6), "weekends": range(6, 8)}
_NAMED_BUSINESS_DAYS = {1: "first business day", -1: "last business day"}
_WORDS = (*_WEEK_PARTS, *WEEKDAYS, "business days", *_NAMED_BUSINESS_DAYS.values())
_SYNONYMS = {
    "weekday": "weekdays",
    "weekend": "weekends",
    "business day": "business days",
    "last day": "day 31",
    **{word: f"business day {number}" for number, word in _NAMED_BUSINESS_DAYS.items()},
}


@dataclass(frozen=True, slots=True)
class DayRules:
    """A day must satisfy every rule; only the named weekdays are alternatives to each other."""

    week_parts: tuple[str, ...]
    weekdays: tuple[int, ...]
    month_days: tuple[int, ...]
    business: bool
    business_days: tuple[int, ...]
    calendar: Calendar | None
    days_off: frozenset[date]

    @property
    def only_on(self) -> tuple[str, ...]:
        return (
            *self.week_parts,
            *(WEEKDAYS[number - 1] for number in self.weekdays),
            *(f"day {number}" for number in self.month_days),
            *(["business days"] if self.business and not self.business_days else []),
            *(_NAMED_BUSINESS_DAYS.get(number, f"business day {number}") for number in self.business_days),
        )

    def describe(self) -> str:
        rules = [*self.week_parts]
        if self.weekdays:
            rules.append(listed([WEEKDAYS[number - 1].title() for number in self.weekdays], "or"))
        rules += [f"{'the last day' if day == 31 else f'day {day}'} of the month" for day in self.month_days]
        rules += map(_business_day_in_words, self.business_days)
        if self.business and not self.business_days:
            rules.append("business days")
        notes = [f"{self.calendar} calendar"] if self.calendar else []
        if self.days_off:
            notes.append(f"{counted(len(self.days_off), 'day')} off")
        return "only on " + " and only on ".join(rules) + (f" ({', '.join(notes)})" if notes else "")


def _business_day_in_words(number: int) -> str:
    if number in _NAMED_BUSINESS_DAYS:
        return f"the {_NAMED_BUSINESS_DAYS[number]} of the month"
    return f"business day {abs(number)} {'of' if number > 0 else 'from the end of'} the month"


def parse_day_rules(only_on: tuple[str, ...], calendar: str | None, days_off: tuple[date, ...]) -> DayRules | None:
    words = {_read_word(word) for word in only_on}
    business = any(word.startswith("business") for word in words)
    if not business and (calendar or days_off):
        raise ScheduleError(
            'this only decides which days are business days; add "business days" to only_on, '
            "or on_business_days() in code",
            "calendar" if calendar else "days_off",
        )
    if not all(isinstance(day, date) and not isinstance(day, datetime) for day in days_off):
        raise ScheduleError("days off are dates without a time, such as 2027-12-24", "days_off")
    if not words:
        return None
    return DayRules(
        week_parts=tuple(part for part in _WEEK_PARTS if part in words),
        weekdays=tuple(number for number, name in enumerate(WEEKDAYS, 1) if name in words),
        month_days=_numbers_after("day ", words),
        business=business,
        business_days=_numbers_after("business day ", words),
        calendar=parse_calendar(calendar) if calendar else None,
        days_off=frozenset(days_off),
    )


def _read_word(written: str) -> str:
    word = " ".join(written.lower().replace("_", " ").split())
    word = re.sub(r" of (the )?month$", "", word)
    word = _SYNONYMS.get(word, word)
    if word in WEEKDAY_NUMBERS:
        return WEEKDAYS[WEEKDAY_NUMBERS[word] - 1]
    if word in _WORDS:
        return word
    if match := re.fullmatch(r"day (-?[0-9]{1,9})", word):
        if not 1 <= int(match[1]) <= 31:
            raise ScheduleError(f"{word} is outside 1-31 (31 is the last day of any month)", "only_on")
        return word
    if match := re.fullmatch(r"business day (-?[0-9]{1,9})", word):
        if not 1 <= abs(int(match[1])) <= 31:
            raise ScheduleError(f"{word} is outside 1-31, or -1 to -31 from the month's end", "only_on")
        return word
    forms = 'use weekdays, weekends, monday to sunday, "day 15", "business days" or "business day 3"'
    raise ScheduleError(f'no constraint "{written}"; {suggestion(word, _WORDS, forms)}', "only_on")


def _numbers_after(prefix: str, words: set[str]) -> tuple[int, ...]:
    return tuple(sorted({int(word.removeprefix(prefix)) for word in words if word.startswith(prefix)}))


@lru_cache(maxsize=8192)
def open_days(rules: DayRules, year: int, month: int) -> tuple[int, ...]:
    length = monthrange(year, month)[1]
    days = [date(year, month, day) for day in range(1, length + 1)]
    if rules.business:
        working = [day for day in working_days(rules.calendar, year, month) if day not in rules.days_off]
        days = working
        for number in rules.business_days:
            wanted = working[number - 1 if number > 0 else number] if abs(number) <= len(working) else None
            days = [day for day in days if day == wanted]
    return tuple(
        day.day
        for day in days
        if all(day.isoweekday() in _WEEK_PARTS[part] for part in rules.week_parts)
        and (not rules.weekdays or day.isoweekday() in rules.weekdays)
        and all(day.day == min(number, length) for number in rules.month_days)
    )
