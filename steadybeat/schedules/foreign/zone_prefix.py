"""`CRON_TZ=Asia/Tokyo 0 9 * * *`, as cronie, Go's cron and Jenkins name a schedule's zone."""

import re
from zoneinfo import ZoneInfo

from steadybeat.schedules.errors import ScheduleError, errors_for_field
from steadybeat.schedules.instants import parse_zone

_PREFIX = re.compile(r"\A\s*(?:CRON_)?TZ\s*=\s*(\S*)\s*", re.IGNORECASE)


def zone_named_in(schedule: object) -> str | None:
    """The zone in a schedule's prefix, unchecked. It takes precedence over a default zone."""
    match = _PREFIX.match(schedule) if isinstance(schedule, str) else None
    return match[1].strip("\"'") if match else None


def split_zone(schedule: str, timezone: str | None) -> tuple[str, ZoneInfo]:
    """The schedule without its prefix, and the zone that it is read in."""
    if (name := zone_named_in(schedule)) is None:
        return schedule, parse_zone("UTC" if timezone is None else timezone)
    with errors_for_field("schedule"):
        zone = parse_zone(name)
    if timezone is not None and (given := parse_zone(timezone)).key != zone.key:
        raise ScheduleError(f"it names the zone {zone.key}, but the timezone is {given.key}; remove one of the two")
    rest = _PREFIX.sub("", schedule)
    if zone_named_in(rest) is not None:
        raise ScheduleError("it names a zone twice; remove one of the two")
    return rest, zone
