"""Parses schedule text into its kind, its canonical form and its series of slots."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

from steadybeat.schedules.cron.dialects import MACROS, parse_aws_cron, parse_celery_cron, parse_cron, parse_jenkins_cron
from steadybeat.schedules.cron.hashing import has_hash
from steadybeat.schedules.cron.slots import Cron
from steadybeat.schedules.cron.steps import remarks_on_steps
from steadybeat.schedules.cron.synonyms import argument_of, in_own_words
from steadybeat.schedules.cron.wording import cron_in_words
from steadybeat.schedules.durations import MONTHS_IN, counted, duration_in_words, format_duration, parse_duration
from steadybeat.schedules.errors import ScheduleError, suggestion
from steadybeat.schedules.instants import WEEKDAY_NUMBERS, format_date_or_time, parse_instant, read_date_or_time
from steadybeat.schedules.series import FixedInterval, MonthInterval, Once, Series
from steadybeat.schedules.solar import parse_solar
from steadybeat.schedules.wallclock import USUAL_RULE, ClockRule, micros, midnight, moments_of, to_moment

SHORTEST_INTERVAL = timedelta(seconds=0.1)
NO_NAME = "these times are only an example: H depends on the job's name, and none was given"

_KEYWORDS = ("every", "delay", "at", "after", "manual", "celery", "solar", "@startup", "@every", *MACROS)
_FORMS = 'write cron such as "0 9 * * *", "every 15m", "delay 2s", "at 2027-01-31 09:00", "manual" or "@startup"'


class Kind(StrEnum):
    CRON = "cron"
    INTERVAL = "interval"
    DELAY = "delay"
    ONCE = "once"
    MANUAL = "manual"
    STARTUP = "startup"
    AFTER = "after"


@dataclass(frozen=True, slots=True)
class Schedule:
    kind: Kind
    text: str
    words: str = ""  # Empty for cron, whose description is built on demand.
    series: Series | None = None
    delay: timedelta | None = None
    follows: str | None = None
    lacks_name: bool = False  # It has an `H`, but no job's name to decide its value.

    def describe(self) -> str:
        return cron_in_words(self.series.pattern) if isinstance(self.series, Cron) else self.words

    def remarks(self) -> list[str]:
        """What the reader of the description might not expect."""
        remarks = remarks_on_steps(self.series.pattern) if isinstance(self.series, Cron) else []
        return [*remarks, NO_NAME] if self.lacks_name else remarks


def parse_schedule(text: str, zone: ZoneInfo, rule: ClockRule = USUAL_RULE, name: str = "") -> Schedule:
    words = in_own_words(text.lower().split())
    if words[:1] == ["after"]:
        return _after(text.strip()[len("after") :].strip())
    text = " ".join(words)
    if (fields := argument_of("cron", text)) is not None:
        return Schedule(Kind.CRON, f"cron({fields.upper()})", series=Cron.of(parse_aws_cron(fields), zone, rule))
    match words:
        case []:
            raise ScheduleError(f"the schedule is empty; {_FORMS}")
        case ["manual"]:
            return Schedule(Kind.MANUAL, text, "Only on demand")
        case ["@startup"]:
            return Schedule(Kind.STARTUP, text, "At start-up")
        case ["@reboot"]:
            raise ScheduleError('no macro "@reboot"; did you mean "@startup"?')
        case [macro] if macro in MACROS:
            return Schedule(Kind.CRON, text, series=Cron.of(parse_cron(MACROS[macro]), zone, rule))
        case ["every", *rest]:
            return _interval(" ".join(rest), zone, rule)
        case ["delay", *rest]:
            return _delay(parse_duration(" ".join(rest)))
        case ["at", *rest]:
            return _once(" ".join(rest), zone, rule)
        case ["celery", *rest]:
            return Schedule(Kind.CRON, text, series=Cron.of(parse_celery_cron(" ".join(rest)), zone, rule))
        case ["solar", *rest]:
            return _solar(rest)
        case [keyword, *_] if keyword in _KEYWORDS:
            raise ScheduleError(f'"{keyword}" takes nothing after it')
        case [macro, *_] if macro.startswith("@"):
            hint = suggestion(macro, _KEYWORDS, f"use one of {', '.join(MACROS)} or @startup")
            raise ScheduleError(f'no macro "{macro}"; {hint}')
        case _ if has_hash(text):
            series = Cron.of(parse_jenkins_cron(text, name), zone, rule)
            return Schedule(Kind.CRON, text.upper(), series=series, lacks_name=not name)
        case [word, *rest] if len(rest) < 4 and re.search(r"[a-z]", word):
            raise ScheduleError(f'no schedule starts with "{word}"; {suggestion(word, _KEYWORDS, _FORMS)}')
    return Schedule(Kind.CRON, text.upper(), series=Cron.of(parse_cron(text), zone, rule))


def _interval(text: str, zone: ZoneInfo, rule: ClockRule) -> Schedule:
    if " at " in text or text in WEEKDAY_NUMBERS:
        raise ScheduleError('"every" takes a length of time; for a day or time use cron, such as "0 9 * * MON"')
    if text.isalpha():
        text = f"1 {text}"
    if (match := re.fullmatch(r"([0-9.]+) ?([a-z]+)", text)) and match[2] in MONTHS_IN:
        return _month_interval(match[1], MONTHS_IN[match[2]], zone, rule)
    period = parse_duration(text)
    if period < SHORTEST_INTERVAL:
        raise ScheduleError(f"an interval cannot be shorter than {format_duration(SHORTEST_INTERVAL)}")
    series = FixedInterval(micros(period))
    return Schedule(Kind.INTERVAL, f"every {format_duration(period)}", _every(duration_in_words(period)), series)


def _month_interval(amount: str, months_in_unit: int, zone: ZoneInfo, rule: ClockRule) -> Schedule:
    if not amount.isdigit() or not 1 <= (months := int(amount) * months_in_unit) <= 1200:
        raise ScheduleError("an interval in months or years is a whole number, from 1 month to 100 years")
    length = counted(months, "month") if months % 12 else counted(months // 12, "year")
    return Schedule(Kind.INTERVAL, f"every {length}", _every(length), MonthInterval(months, zone, rule))


def _every(length: str) -> str:
    return "Every " + re.sub(r"^1 (\w+)$", r"\1", length)


def _delay(delay: timedelta) -> Schedule:
    words = f"{duration_in_words(delay)} after the previous run ends"
    return Schedule(Kind.DELAY, f"delay {format_duration(delay)}", words, delay=delay)


def _after(name: str) -> Schedule:
    """The job's name keeps its case and its spaces."""
    if not name or any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in name):
        raise ScheduleError('"after" takes the name of a job, as in "after nightly"')
    return Schedule(Kind.AFTER, f"after {name}", f"After each success of {name}", follows=name)


def _once(text: str, zone: ZoneInfo, rule: ClockRule) -> Schedule:
    written = read_date_or_time(text)
    when = format_date_or_time(written)
    moments: tuple[int, ...] = (to_moment(parse_instant(written, zone)),)
    if rule != USUAL_RULE and not (isinstance(written, datetime) and written.tzinfo):
        wall = to_moment(written.replace(tzinfo=UTC)) if isinstance(written, datetime) else midnight(written)
        moments = moments_of(zone, wall, rule)
    if not moments:
        raise ScheduleError(f'this never fires: the clock skips that time in {zone}, and clock_change.gap is "skip"')
    return Schedule(Kind.ONCE, f"at {when}", f"{'Twice' if moments[1:] else 'Once'}, at {when}", Once(moments))


def _solar(words: list[str]) -> Schedule:
    solar = parse_solar(words)
    event = " ".join(reversed(solar.event.split("_"))).replace("noon solar", "solar noon")
    return Schedule(
        Kind.CRON,
        f"solar {solar.event} {solar.latitude} {solar.longitude}",
        f"At {event}, at latitude {solar.latitude} and longitude {solar.longitude}",
        solar,
    )
