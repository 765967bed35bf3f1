"""Checks that a task's schedule can fire. It runs at every start-up, so the result must not depend on the date."""

from datetime import UTC, datetime, timedelta

from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.schedules import Kind, NoMatchingDayError, ScheduleError

_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)
_A_MONDAY = datetime.fromisoformat("2024-01-01")
_FIRST_DEPLOYS = (timedelta(), timedelta(days=2, hours=6, minutes=43), timedelta(days=5, hours=14, minutes=17))


def check_fires(spec: JobSpec, now: datetime) -> None:
    """Raise ScheduleError if the timetable could never fire. One whose last slot has simply passed is accepted."""
    timetable = spec.timetable
    if timetable.kind is Kind.INTERVAL and not spec.start and (spec.between or spec.only_on):
        _check_for_any_deploy_time(spec)
        return
    try:
        timetable.check_fires(now)
    except ScheduleError as error:
        # A start-up job can fire at any time, so check it like a second-delay job.
        timed = spec.model_copy(update={"schedule": "delay 0s"}).timetable if spec.schedule == "@startup" else timetable
        if timed.first(now, now) or not timed.first(_LONG_AGO, _LONG_AGO):
            raise ScheduleError(f"{error}{_daily_hint(spec, error, now)}", error.field) from None


def _daily_hint(spec: JobSpec, error: ScheduleError, now: datetime) -> str:
    """A hint for mistakes like `every_week().on_friday()`, where the frequency only ever yields Mondays."""
    if not isinstance(error, NoMatchingDayError) or spec.timetable.kind is not Kind.CRON:
        return ""
    if not spec.model_copy(update={"schedule": "0 0 * * *", "between": None}).timetable.first(now, now):
        return ""
    return "; a constraint filters the frequency, so use every_day() or daily_at() and let it pick the days"


def _check_for_any_deploy_time(spec: JobSpec) -> None:
    """An interval counts from its first deploy, so check its constraints for several sample deploy times."""
    endless = spec.model_copy(update={"end": None}).timetable
    errors = []
    for offset in _FIRST_DEPLOYS:
        try:
            endless.check_fires(_A_MONDAY.replace(tzinfo=endless.zone) + offset)
        except ScheduleError as error:
            errors.append(error)
    if errors:
        raise ScheduleError(
            f"{errors[0]} (an interval counts from its first deploy, whenever that is; "
            "fix its times with start_on(), or use a frequency on the clock, such as daily_at())",
            errors[0].field,
        )
