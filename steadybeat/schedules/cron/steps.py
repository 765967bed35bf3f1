"""Explains a step that does not do what it seems to: `*/90` and `*/45` start again each hour."""

import re
from typing import NamedTuple

from steadybeat.schedules.cron.slots import Pattern


class _Cycle(NamedTuple):
    length: int
    name: str
    frequency: str
    unit: str  # As "every" takes it.
    longest: int = 36_500  # How many of that unit "every" is sure to take.


# In the order of `Pattern.written`.
_CYCLES = (
    _Cycle(60, "minute", "once a minute", "s"),
    _Cycle(60, "hour", "hourly", "m"),
    _Cycle(24, "day", "daily", "h"),
    _Cycle(31, "month", "monthly", "d"),
    _Cycle(12, "year", "yearly", " months", longest=1200),
    _Cycle(7, "week", "weekly", "d"),
)
_DAY = 3
_WEEKDAY = 5


def is_uneven(written: str, position: int) -> bool:
    """Whether a field of the time of day is a step that "every nth" would describe falsely."""
    match = re.fullmatch(r"\*/([0-9]+)", written)
    length = _CYCLES[position].length
    return bool(match and (length % int(match[1]) or length == int(match[1])))


def remarks_on_steps(pattern: Pattern) -> list[str]:
    return list(filter(None, (_remark(pattern, position) for position in range(len(_CYCLES)))))


def _remark(pattern: Pattern, position: int) -> str | None:
    cycle = _CYCLES[position]
    written = pattern.written[position]
    step = max(map(int, re.findall(r"/([0-9]+)", written)), default=1)
    is_alone = "," not in written and _alone_sets_the_pace(pattern, position)
    restarts = f"a step of {step} starts again each {cycle.name}"
    if step >= cycle.length:
        effect = f"it fires {cycle.frequency}" if is_alone else "it matches only its first value"
    elif is_alone and "-" not in written and cycle.length % step:
        effect = "the gaps are uneven" if _counts(pattern)[position] > 1 else f"it fires {cycle.frequency}"
    else:
        return None
    if step > cycle.longest:
        return f"{restarts}, so {effect}"
    verb = "write" if is_alone else "start from"
    return f'{restarts}, so {effect}; for a fixed rate, {verb} "every {step}{cycle.unit}"'


def _alone_sets_the_pace(pattern: Pattern, position: int) -> bool:
    """Whether each shorter field has one value, and no other field leaves anything out."""
    days = pattern.days
    if pattern.years or days.moving_days or days.nth_weekdays or days.either:
        return False
    shorter = range(_DAY if position == _WEEKDAY else position)
    return all(
        count == (1 if other in shorter else _CYCLES[other].length)
        for other, count in enumerate(_counts(pattern))
        if other != position
    )


def _counts(pattern: Pattern) -> list[int]:
    days = pattern.days
    return list(map(len, (pattern.seconds, pattern.minutes, pattern.hours, days.days, pattern.months, days.weekdays)))
