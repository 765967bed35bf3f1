"""Pure time arithmetic: cron, intervals, calendars and constraints. No Django, no Celery, no clock."""

from .durations import format_duration, parse_duration
from .errors import ScheduleError
from .instants import parse_instant, parse_time_of_day, parse_weekday, parse_zone
from .syntax import Kind
from .timetable import Stretch, Timetable, preview

__all__ = [
    "Kind",
    "ScheduleError",
    "Stretch",
    "Timetable",
    "format_duration",
    "parse_duration",
    "parse_instant",
    "parse_time_of_day",
    "parse_weekday",
    "parse_zone",
    "preview",
]
