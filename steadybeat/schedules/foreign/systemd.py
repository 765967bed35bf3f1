"""Finds the schedule that has the same slots as a calendar event of systemd.time(7)."""

import re
from datetime import datetime

from steadybeat.schedules.cron.fields import CRON_WEEKDAYS, DAY, HOUR, MINUTE, MONTH, SECOND, UNIX_WEEKDAY, YEAR, Field
from steadybeat.schedules.errors import ScheduleError
from steadybeat.schedules.instants import WEEKDAYS, format_date_or_time

_SHORTHANDS = {
    "minutely": "*:*",
    "hourly": "*:00",
    "daily": "00:00",
    "weekly": "mon",
    "monthly": "*-01",
    "quarterly": "01,04,07,10-01",
    "semiannually": "01,07-01",
    "semi-annually": "01,07-01",
    "yearly": "01-01",
    "annually": "01-01",
}
_WEEKDAY = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in WEEKDAYS)
_VALUES = r"[0-9*][0-9.,/]*"
_EVENT = re.compile(
    rf"(?:(?P<weekday>(?:{_WEEKDAY})(?:(?:,|\.\.|-)(?:{_WEEKDAY}))*),? )?"
    rf"(?:(?:(?P<year>{_VALUES})-)?(?P<month>{_VALUES})(?P<direction>[-~])(?P<day>{_VALUES}) )?"
    rf"(?:(?P<hour>{_VALUES}):(?P<minute>{_VALUES})(?::(?P<second>{_VALUES}))? )?"
)
_ITEM = re.compile(r"(\*|[0-9]{1,4})(?:\.\.([0-9]{1,4}))?(?:/0*([1-9][0-9]{0,3}))?")
_WEEKS = {",".join(map(str, range(7 * week + 1, 7 * week + 8))): f"#{week + 1}" for week in range(4)} | {
    "L,L-1,L-2,L-3,L-4,L-5,L-6": "L"
}


def translate(text: str) -> str | None:
    """None if the text is no calendar event. Raises ScheduleError if it is one that no schedule can express."""
    text = " ".join(text.lower().split())
    if not (event := _EVENT.fullmatch(_SHORTHANDS.get(text, text) + " ")):
        return None
    second = _in_cron(event["second"] or "0", SECOND)
    minute = _in_cron(event["minute"] or "0", MINUTE)
    hour = _in_cron(event["hour"] or "0", HOUR)
    day = _from_the_end(event["day"]) if event["direction"] == "~" else _in_cron(event["day"] or "*", DAY)
    month = _in_cron(event["month"] or "*", MONTH)
    year = _in_cron(event["year"] or "*", YEAR)
    weekday = re.sub(r"([A-Z]{3})[A-Z]*", r"\1", (event["weekday"] or "*").upper().replace("..", "-"))

    if all(map(str.isdigit, numbers := (year, month, day, hour, minute, second))):
        return _once("-".join(numbers), weekday)
    is_plain = second == "0" and year == "*"
    if "*" not in (day, weekday):  # Both must match, while one is enough for Unix cron.
        if is_plain and "L" not in day:
            return f"celery {minute} {hour} {day} {month} {weekday.lower()}"
        weekday = _in_one_week(day, weekday)
        day = "*"
    if is_plain:
        return f"{minute} {hour} {day} {month} {weekday}"
    days = f"{day} {month} ?" if weekday == "*" else f"? {month} {weekday}"
    return f"{second} {minute} {hour} {days} {year}".removesuffix(" *")


def _items(text: str, field: Field) -> list[tuple[str, str, str]]:
    matches = [_ITEM.fullmatch(item) for item in text.split(",")]
    if not all(matches):
        raise ScheduleError(f'cron has nothing like the {field.name} "{text}"')
    return [(match[1], match[2] or "", match[3] or "") for match in matches if match]


def _in_cron(text: str, field: Field) -> str:
    items = []
    for first, last, step in _items(text, field):
        start = field.low if first == "*" else _number(first, field)
        if last:
            values = f"{start}-{_number(last, field)}"
        elif step or first == "*":
            values = "*" if start == field.low else f"{start}-{field.high}"
        else:
            values = str(start)
        items.append(f"{values}/{step}" if step else values)
    return ",".join(items)


def _number(text: str, field: Field) -> int:
    if field is YEAR and int(text) < 100:
        return int(text) + (2000 if int(text) < 70 else 1900)
    return field.number(text)


def _from_the_end(text: str) -> str:
    """`~1` is a month's last day, and a step without a range goes on towards that."""
    if text == "*":
        return text
    numbers: set[int] = set()
    for first, last, step in _items(text, DAY):
        start = DAY.number(first)
        if last:
            numbers.update(range(start, DAY.number(last) + 1, int(step or 1)))
        else:
            numbers.update(range(start, 0, -int(step)) if step else [start])
    return ",".join("L" if number == 1 else f"L-{number - 1}" for number in sorted(numbers))


def _in_one_week(day: str, weekday: str) -> str:
    """The weekday field that takes the place of both day fields."""
    week = _WEEKS.get(day if "L" in day else ",".join(map(str, DAY.expand(day))))
    if not week:
        raise ScheduleError("no cron expression has exactly its days; put the weekdays in only_on")
    return ",".join(CRON_WEEKDAYS[number][:3].upper() + week for number in UNIX_WEEKDAY.expand(weekday))


def _once(numbers: str, weekday: str) -> str:
    try:
        instant = datetime.strptime(numbers, "%Y-%m-%d-%H-%M-%S")  # noqa: DTZ007
    except ValueError:
        raise ScheduleError("its date does not exist") from None
    if instant.isoweekday() % 7 not in UNIX_WEEKDAY.expand(weekday):
        raise ScheduleError(f"it never fires, since its date is a {WEEKDAYS[instant.weekday()].title()}")
    return f"at {format_date_or_time(instant)}"
