"""Pure time arithmetic: cron, intervals, calendars and constraints. It uses no Django, Celery or system clock."""

from steadybeat.schedules.durations import format_duration, parse_duration
from steadybeat.schedules.errors import NoMatchingDayError, ScheduleError
from steadybeat.schedules.instants import parse_instant, parse_time_of_day, parse_weekday, parse_zone
from steadybeat.schedules.preview import Preview
from steadybeat.schedules.syntax import Kind
from steadybeat.schedules.timetable import Stretch, Timetable

__all__ = [
    "Kind",
    "NoMatchingDayError",
    "Preview",
    "ScheduleError",
    "Stretch",
    "Timetable",
    "format_duration",
    "parse_duration",
    "parse_instant",
    "parse_time_of_day",
    "parse_weekday",
    "parse_zone",
]
