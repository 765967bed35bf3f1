"""Parses time zones, dates, times of day and weekdays."""

import io
import re
import struct
from datetime import UTC, date, datetime, time
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from steadybeat.schedules.errors import ScheduleError, suggestion
from steadybeat.schedules.wallclock import DAY, END_OF_TIME, START_OF_TIME, midnight, moment_of, to_instant, to_moment

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
WEEKDAY_NUMBERS = {
    spelling: number for number, name in enumerate(WEEKDAYS, 1) for spelling in (name, name[:3], f"{name}s")
}

_DATE_AND_TIME = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[T ]([0-9].*))?")
_FIXED_OFFSET = re.compile(r"UTC[+-](?:[01][0-9]|2[0-3]):[0-5][0-9]")


def parse_zone(name: str) -> ZoneInfo:
    wanted = "_".join(name.lower().split())
    if wanted == "utc":  # Avoids scanning the zone files, which most processes never need.
        return ZoneInfo("UTC")
    if _FIXED_OFFSET.fullmatch(name):
        return _fixed_zone(name)
    names = _zone_names()
    if wanted in names:
        return ZoneInfo(names[wanted])
    cities = {key.rpartition("/")[2]: zone for key, zone in sorted(names.items())}
    hint = suggestion(cities.get(wanted, name), names.values(), 'use a name such as "Europe/Berlin" or "UTC"')
    raise ScheduleError(f'no time zone "{name}"; {hint}', "timezone")


class _FixedZone(ZoneInfo):
    def __reduce__(self) -> tuple[Any, ...]:
        return parse_zone, (self.key,)


@cache
def _fixed_zone(name: str) -> ZoneInfo:
    """A zone with one fixed offset. zoneinfo can only load zones from files, so this builds one (RFC 8536)."""
    seconds = (int(name[4:6]) * 3600 + int(name[7:]) * 60) * (-1 if name[3] == "-" else 1)
    label = name.removeprefix("UTC").encode() + b"\0"
    content = struct.pack(">4s16x6llbb", b"TZif", 0, 0, 0, 0, 1, len(label), seconds, 0, 0) + label
    return _FixedZone.from_file(io.BytesIO(content), key=name)


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" would mean something else on each machine.
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


def parse_instant(value: str | date | datetime, zone: ZoneInfo, *, end_of_day: bool = False) -> datetime:
    """An instant in UTC. Without an offset it is read in `zone`; a bare date is its first or last instant."""
    written = read_date_or_time(value) if isinstance(value, str) else value
    if not isinstance(written, datetime):
        wall = midnight(written)
        moment = moment_of(zone, wall + DAY) - 1 if end_of_day else moment_of(zone, wall)
    elif written.utcoffset() is None:
        moment = moment_of(zone, to_moment(written.replace(tzinfo=UTC)))
    else:
        moment = to_moment(written)
    # 9999-12-31 is a common way to say "never", and would overflow west of Greenwich.
    return to_instant(min(max(moment, START_OF_TIME), END_OF_TIME))


def read_date_or_time(text: str) -> date | datetime:
    text = " ".join(text.upper().split())
    match = _DATE_AND_TIME.fullmatch(text)
    if not match:
        year_is_last = re.match(r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}", text)
        fault = "dates in this form can be read either way round" if year_is_last else "not a date"
        raise ScheduleError(f'{fault}; write year-month-day, such as "2027-01-31" or "2027-01-31 09:00"')
    year, month, day, clock = match.groups()
    try:
        written = date(int(year), int(month), int(day))
    except ValueError:
        raise ScheduleError(f"the date {year}-{month}-{day} does not exist") from None
    return datetime.combine(written, _read_clock(clock)) if clock else written


def _read_clock(text: str) -> time:
    padded = re.sub(r"^(\d):", r"0\1:", text)
    try:
        return time.fromisoformat(re.sub(r" ?(UTC|Z)$", "Z", re.sub(r" (?=[+-])", "", padded)))
    except ValueError:
        raise ScheduleError(
            f'"{text}" is not a time; use the 24-hour clock, such as "09:00" or "21:30:15+01:00"'
        ) from None


def parse_time_of_day(text: str) -> time:
    match = re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", str(text).strip())
    if not match:
        raise ScheduleError(f'"{text}" is not a time of day; use the 24-hour clock, such as "08:00"')
    hour, minute, second = (int(part) for part in match.groups("0"))
    for name, value, highest in ("hour", hour, 23), ("minute", minute, 59), ("second", second, 59):
        if value > highest:
            raise ScheduleError(f"{name} {value} is outside 0-{highest}")
    return time(hour, minute, second)


def parse_weekday(name_or_number: str | int) -> int:
    """1 for Monday up to 7 for Sunday."""
    text = str(name_or_number).strip().lower()
    if text in WEEKDAY_NUMBERS:
        return WEEKDAY_NUMBERS[text]
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise ScheduleError(f'no weekday "{text}"; {suggestion(text, WEEKDAYS, "use monday to sunday")}')
    if not 1 <= int(text) <= 7:
        raise ScheduleError(f"weekday {text} is outside 1-7 (1 is Monday)")
    return int(text)


def format_date_or_time(written: date | datetime) -> str:
    if not isinstance(written, datetime):
        return written.isoformat()
    return written.isoformat(" ", "auto" if written.second or written.microsecond else "minutes")
