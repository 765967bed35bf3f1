"""Parses and formats durations."""

import re
from datetime import timedelta
from decimal import Decimal

from steadybeat.schedules.errors import ScheduleError, suggestion

LONGEST = timedelta(days=36_525)

_SECONDS_IN = {
    name: Decimal(seconds)
    for seconds, names in {
        "0.001": "ms msec millisecond milliseconds",
        "0.000001": "us microsecond microseconds",
        "0.000000001": "ns",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
        "604800": "w week weeks",
    }.items()
    for name in names.split()
}
MONTHS_IN = {"mo": 1, "month": 1, "months": 1, "y": 12, "yr": 12, "year": 12, "years": 12}

_NUMBER = r"[0-9]{1,30}(?:\.[0-9]{1,30})?|\.[0-9]{1,30}"
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+)(?:,? (?:and )?)?")
_EXAMPLES = 'write a number and a unit, such as "30s", "15m" or "1h30m"'


def parse_duration(value: str | int | float | timedelta) -> timedelta:
    """Read "30s", "1h30m" or "15 Minutes". A bare number is seconds."""
    if isinstance(value, timedelta):
        seconds = Decimal(value // timedelta.resolution).scaleb(-6)
    elif isinstance(value, str):
        seconds = _read_seconds(" ".join(value.lower().split()))
    elif isinstance(value, int | float) and not isinstance(value, bool) and not Decimal(value).is_nan():
        seconds = Decimal(value)
    else:
        raise ScheduleError(f"not a duration; {_EXAMPLES}")
    if seconds < 0:
        raise ScheduleError("a duration cannot be negative")
    if seconds > LONGEST.total_seconds():
        raise ScheduleError("a duration cannot be longer than 100 years")
    return timedelta(microseconds=round(seconds * 1_000_000))


def _read_seconds(text: str) -> Decimal:
    if text.startswith("-"):
        raise ScheduleError("a duration cannot be negative")
    if re.fullmatch(_NUMBER, text):
        return Decimal(text)
    if re.fullmatch(r"\d+(:\d+)+", text):
        raise ScheduleError(f'"{text}" looks like a time of day; for a duration, {_EXAMPLES}')
    if not text or _TERM.sub("", text):
        raise ScheduleError(f"not a duration; {_EXAMPLES}")
    return sum((Decimal(amount) * _seconds_in(unit) for amount, unit in _TERM.findall(text)), Decimal(0))


def _seconds_in(unit: str) -> Decimal:
    if unit in MONTHS_IN:
        raise ScheduleError('months and years have no fixed length; use days, such as "30d"')
    if unit not in _SECONDS_IN:
        hint = suggestion(unit, [*_SECONDS_IN, *MONTHS_IN], "use ms, s, m, h, d or w")
        raise ScheduleError(f'no unit "{unit}"; {hint}')
    return _SECONDS_IN[unit]


def format_duration(duration: timedelta) -> str:
    """The short form that `parse_duration` reads back: "1h30m", "0.5s"."""
    return "".join(amount + unit[0] for amount, unit in _terms(duration))


def duration_in_words(duration: timedelta) -> str:
    return " ".join(counted(amount, unit) for amount, unit in _terms(duration))


def counted(amount: int | str, unit: str) -> str:
    return f"{amount} {unit}" if str(amount) == "1" else f"{amount} {unit}s"


def _terms(duration: timedelta) -> list[tuple[str, str]]:
    if duration < timedelta(0):
        raise ScheduleError("a duration cannot be negative")
    hours, rest = divmod(duration.seconds, 3600)
    minutes, whole_seconds = divmod(rest, 60)
    seconds = f"{whole_seconds}.{duration.microseconds:06}".rstrip("0").rstrip(".")
    terms = [(str(duration.days), "day"), (str(hours), "hour"), (str(minutes), "minute"), (seconds, "second")]
    return [term for term in terms if term[0] != "0"] or [("0", "second")]
