"""Rejects plans that are well formed but would never fire, or would skip whole months."""

from dataclasses import replace

from steadybeat.schedules.errors import NoMatchingDayError, ScheduleError
from steadybeat.schedules.plan import Plan
from steadybeat.schedules.syntax import Kind
from steadybeat.schedules.wallclock import END_OF_TIME, first_of, midnight, moment_of, month_of, wall_at

# Within four years, every month length occurs and a month begins on every weekday.
_MONTHS_CHECKED = 48


def check_fires(plan: Plan, now: int, anchor: int) -> None:
    if plan.schedule.kind in (Kind.MANUAL, Kind.AFTER):
        return
    if plan.first_from(now, anchor) is None:
        raise _why_it_never_fires(plan, now, anchor)
    if (month := _first_dropped_month(plan, now, anchor)) is not None:
        raise ScheduleError(
            f"this would skip whole months, first {first_of(month):%B %Y}, because a constraint drops a run "
            f"and does not move it; {_advice(plan)}",
            "only_on",
        )


def _why_it_never_fires(plan: Plan, now: int, anchor: int) -> ScheduleError:
    """Find the field that causes the error, by adding the plan's bounds and constraints back one at a time."""
    if plan.end is not None and plan.end < now:
        return ScheduleError("the end is in the past", "end")

    trial = replace(plan, start=None, end=None, initial_delay=None, constraints=None)
    if trial.first_from(now, anchor) is None:
        if plan.schedule.kind is Kind.ONCE:
            return ScheduleError(f"this time is in the past; it is now {plan.local_text(now)} in {plan.zone}")
        return ScheduleError("this never fires: no date to come matches it")
    trial = replace(trial, start=plan.start)
    if trial.first_from(now, anchor) is None:
        return ScheduleError("the schedule has no time left after this start", "start")
    trial = replace(trial, initial_delay=plan.initial_delay)
    if trial.first_from(now, anchor) is None:
        return ScheduleError("the schedule has no time left after this delay", "initial_delay")

    first = replace(plan, end=None).first_from(now, anchor)
    if first is not None:
        return ScheduleError(f"the end is before the first run, {plan.local_text(first)}", "end")
    if plan.constraints and plan.constraints.hours.between:
        trial = replace(trial, constraints=replace(plan.constraints, days=None))
        if trial.first_from(now, anchor) is None:
            return ScheduleError("this never fires: no time of the schedule is inside the window", "between")
    message = "this never fires: no day of the schedule meets all of these constraints at once"
    return NoMatchingDayError(message, "only_on")


def _first_dropped_month(plan: Plan, now: int, anchor: int) -> int | None:
    constraints = plan.constraints
    if constraints is None or constraints.days is None:
        return None
    any_day = replace(plan, constraints=replace(constraints, days=None))
    # Ignore days off: the user listed each one, so a month that is skipped because of them is intended.
    days = replace(constraints.days, days_off=frozenset())
    chosen_days = replace(plan, constraints=replace(constraints, days=days))

    begins = max(now, plan.earliest(anchor))
    ends = END_OF_TIME if plan.end is None else plan.end + 1
    next_month = month_of(wall_at(plan.zone, begins)) + 1
    for month in range(next_month, next_month + _MONTHS_CHECKED):
        start, end = (moment_of(plan.zone, midnight(first_of(each))) for each in (month, month + 1))
        if end > ends:
            break
        if not _fires_within(chosen_days, start, end, anchor) and _fires_within(any_day, start, end, anchor):
            return month
    return None


def _fires_within(plan: Plan, start: int, end: int, anchor: int) -> bool:
    return replace(plan, end=end - 1).first_from(start, anchor) is not None


def _advice(plan: Plan) -> str:
    days = plan.constraints.days if plan.constraints else None
    if days and (days.business or "weekdays" in days.week_parts):
        return (
            'use a daily schedule with only_on "first business day", "last business day" or a '
            '"business day N" that every month has (in code, on_first_business_day_of_month(), '
            "on_last_business_day_of_month() or on_business_day(n))"
        )
    return (
        'choose the day in the schedule itself, such as "0 0 9 ? * MON#1" for the first Monday '
        'or "celery 0 9 13 * fri" for Friday the 13th'
    )
