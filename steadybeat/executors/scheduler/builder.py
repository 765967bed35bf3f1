"""The fluent methods that set a task's schedule, constraints and run policies."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from typing import Any, Literal, Protocol, Self, TypedDict, Unpack
from zoneinfo import ZoneInfo

from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.registry import LoadError
from steadybeat.schedules import ScheduleError, format_duration, parse_time_of_day, parse_weekday

Length = str | float | timedelta
"""A duration: "30s", a number of seconds, or a timedelta."""

_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_DAYS_IN_EVERY_MONTH = 28


class SchedulerError(LoadError, ValueError):
    """Raised when a scheduler or one of its tasks is declared incorrectly. It is a ValueError."""


class AlertKeys(TypedDict, total=False):
    """The keys of `AlertRules`, with the types that they may be given in."""

    enabled: bool | None
    channels: str | Sequence[str] | None
    failed: bool | None
    consecutive_failures: int | None
    recover_after: Length | None
    remind_after: Length | None
    overdue: bool | None
    overdue_after: Length | None
    blocked_after: Length | None
    cycle_limit: Length | None
    slow_after: Length | None
    stale_after: Length | None
    finish_by: str | time | None
    on_success: bool | None
    on_output: bool | None
    sentry_monitor: bool | None


class NamedJob(Protocol):
    job_name: str


class Builder:
    """Collects the fields of a job or a step, under the keys that a job file uses. They are validated later."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._fields: dict[str, Any] = {}
        self._lock_names: list[str] = []
        self._lock_sizes: dict[str, int] = {}

    def description(self, text: str) -> Self:
        """Set the description, which the console shows."""
        return self._set(description=text)

    def timeout(self, length: Length) -> Self:
        """Stop and fail an attempt that is still running, or a step that still waits, after this long."""
        return self._set(timeout=length)

    def _duration_text(self, amount: Length, unit: str = "") -> str:
        try:
            return f"{format_duration(amount) if isinstance(amount, timedelta) else amount} {unit}".strip()
        except ScheduleError as error:
            raise self._error(error) from None

    def _job_name(self, job: str | NamedJob) -> str:
        if not isinstance(name := getattr(job, "job_name", job), str):
            raise self._error(f"give a job as its task, its workflow or its name, not as a {type(job).__name__}")
        return name

    def _set(self, **fields: Any) -> Self:
        self._fields |= fields
        return self

    def _add(self, key: str, *values: Any) -> Self:
        return self._set(**{key: [*self._fields.get(key, ()), *values]})

    def _error(self, *problems: object) -> SchedulerError:
        return SchedulerError("\n".join(f"{self._label}: {problem}" for problem in problems))


class RunBuilder(Builder):
    """The policies of tasks, workflows and steps alike."""

    def retry(
        self,
        *,
        attempts: int | Literal["unlimited"],
        delay: Length | None = None,
        backoff: float | None = None,
        max_delay: Length | None = None,
    ) -> Self:
        """Retry a run that fails or is lost. `attempts` includes the first one, so 3 means two retries.

        The first wait is `delay` (default 10 s). Each later wait is `backoff` times as long (default 1), up to
        `max_delay` (default: an hour, or `delay` if that is longer).
        """
        return self._set(retry=_given(attempts=attempts, delay=delay, backoff=backoff, max_delay=max_delay))

    def cancel_grace(self, length: Length) -> Self:
        """Set how long a cancelled run has to return before it is interrupted. Default: 10 s."""
        return self._set(cancel_grace=length)

    def locks(self, *names: str | list[str] | Mapping[str, int], **places: int) -> Self:
        """Hold these named locks during each run. Jobs that share a lock never run at the same time.

        With `locks(bank=5)` or `locks({"bank": 5})`, five runs may hold that lock at once.
        """
        for given in (*names, places):
            if isinstance(given, Mapping):
                self._lock_sizes |= given
            self._lock_names += given if isinstance(given, list | Mapping) else [given]
        counted = {name: self._lock_sizes.get(name, 1) for name in self._lock_names} if self._lock_sizes else None
        return self._set(locks=counted or list(self._lock_names))

    def concurrency(self, limit: int, *, per: str | None = None) -> Self:
        """Let up to `limit` runs go side by side, in all or for each value of the setting `per`."""
        return self._set(concurrency=_given(limit=limit, per=per))

    def rate(self, limit: str, *, per: str | None = None) -> Self:
        """Start runs no faster than `limit`, such as "100/m", in all or for each value of the setting `per`."""
        return self._set(rate=_given(limit=limit, per=per))

    def queue(self, name: str) -> Self:
        """Send runs to this queue instead of the default one."""
        return self._set(queue=name)

    def expires(self, length: Length) -> Self:
        """Record a run as missed if no worker has started it this long after it was fired."""
        return self._set(expires=length)


class PartsBuilder(Builder):
    """The policies that split a run into parts."""

    def broadcast(self) -> Self:
        """Execute each run once on every live worker."""
        return self._set(broadcast=True)

    def shards(self, count_or_parameters: int | Iterable[Any]) -> Self:
        """Split each run into this many parts, or into one part for each parameter. The body reads `run.shard`."""
        is_one_value = isinstance(count_or_parameters, str | Mapping)
        if isinstance(count_or_parameters, Iterable) and not is_one_value:
            count_or_parameters = list(count_or_parameters)
        return self._set(shards=count_or_parameters)

    def parts(self, *, concurrency: int | None = None, retry: Mapping[str, Any] | None = None) -> Self:
        """Limit how many parts of a run are queued or running at once (default 16), and set their retry policy."""
        return self._set(parts=self._fields.get("parts", {}) | _given(concurrency=concurrency, retry=retry))


class TaskBuilder(RunBuilder):
    """The schedule, and the policies that only a job has."""

    def schedule(self, text: str) -> Self:
        """Set the frequency from any schedule text that a job file takes, such as "every 15m" or "@daily"."""
        if "schedule" in self._fields:
            raise self._error(f'it has the frequency "{self._fields["schedule"]}" already; use a second task')
        return self._set(schedule=text)

    def cron(self, expression: str) -> Self:
        """Run on a Unix, Quartz, AWS or Jenkins cron expression, such as `"*/5 * * * *"`."""
        return self.schedule(expression)

    def every(self, amount: Length, unit: str = "") -> Self:
        """Run at a fixed rate, counted from the first deploy or from `start_on`.

        Write `every(15, "minutes")`, `every("15m")` or `every(timedelta(minutes=15))`.
        """
        return self.schedule(f"every {self._duration_text(amount, unit)}")

    def every_minute(self) -> Self:
        """Run at the start of every minute."""
        return self.schedule("* * * * *")

    def every_hour(self) -> Self:
        """Run at the start of every hour."""
        return self.schedule("0 * * * *")

    def every_day(self) -> Self:
        """Run every day at midnight."""
        return self.daily_at("00:00")

    def every_week(self) -> Self:
        """Run every Monday at 00:00."""
        return self.weekly_on("monday")

    def every_month(self) -> Self:
        """Run on the 1st of every month at 00:00."""
        return self.monthly_on(1)

    def daily_at(self, at: str | time) -> Self:
        """Run every day at a time such as "08:00" or "08:00:30"."""
        return self._cron_at(at)

    def weekly_on(self, weekday: int | str, at: str | time = "00:00") -> Self:
        """Run once a week. `weekday` is a name, or a number from 1 (Monday) to 7 (Sunday)."""
        try:
            number = parse_weekday(weekday)
        except ScheduleError as error:
            raise self._error(error) from None
        return self._cron_at(at, weekday=_WEEKDAYS[number - 1])

    def monthly_on(self, day: int, at: str | time = "00:00") -> Self:
        """Run once a month, on a day from 1 to 31. In a month that is too short, run on its last day."""
        if type(day) is not int or not 1 <= day <= 31:
            raise self._error(f"monthly_on takes a day from 1 to 31, not {day!r}")
        if day > _DAYS_IN_EVERY_MONTH:
            return self._cron_at(at).day_of_month(day)
        return self._cron_at(at, day=str(day))

    def second_delay(self, seconds: Length) -> Self:
        """Run at once, and then again this long after each run ends."""
        return self.schedule(f"delay {self._duration_text(seconds)}")

    def once_at(self, instant: str | date) -> Self:
        """Run once, at a date and time such as "2027-01-31 09:00"."""
        return self.schedule(f"at {instant}")

    def on_startup(self) -> Self:
        """Run when a beat starts while no other beat is alive."""
        return self.schedule("@startup")

    def manual(self) -> Self:
        """Run only when enqueued, or started by hand."""
        return self.schedule("manual")

    def after_job(self, job: str | NamedJob) -> Self:
        """Run once for each success of another job: a task, a workflow, or any job by its full name."""
        return self.schedule(f"after {self._job_name(job)}")

    def start_on(self, instant: str | date) -> Self:
        """Do not run before this date or time. An interval counts from it."""
        return self._set(start=instant)

    def end_on(self, instant: str | date) -> Self:
        """Do not run after this date or time. A date includes that whole day."""
        return self._set(end=instant)

    def with_delay(self, amount: Length, unit: str = "") -> Self:
        """Wait this long before the first run. Restarts do not repeat the wait."""
        return self._set(initial_delay=self._duration_text(amount, unit))

    def between(self, opening: str | time, closing: str | time) -> Self:
        """Run only from `opening` until before `closing` each day. The window may cross midnight."""
        if "between" in self._fields:
            raise self._error("it has a daily window already; use a second task")
        return self._set(between=(opening, closing))

    def in_timezone(self, zone: str | ZoneInfo) -> Self:
        """Read the frequency, bounds and constraints in this zone, such as "Europe/Berlin"."""
        return self._set(timezone=str(zone))

    def spread(self, width: Length) -> Self:
        """Delay every slot by the same offset, which is less than `width` and derived from the job's name."""
        return self._set(spread=width)

    def clock_change(
        self, *, gap: Literal["run", "skip"] | None = None, fold: Literal["first", "second", "both"] | None = None
    ) -> Self:
        """Choose whether a time that a clock change skips (`gap`) is run, and in which pass a repeated one (`fold`) is.

        By default, a fixed time runs once, and cron with `*` as its hour or minute follows real time.
        """
        return self._set(clock_change=self._fields.get("clock_change", {}) | _given(gap=gap, fold=fold))

    def on_weekdays(self) -> Self:
        """Run only from Monday to Friday."""
        return self._add("only_on", "weekdays")

    def on_weekends(self) -> Self:
        """Run only on Saturdays and Sundays."""
        return self._add("only_on", "weekends")

    def on_monday(self) -> Self:
        """Run only on Mondays, and on any other day added with `on_tuesday` to `on_sunday`."""
        return self._add("only_on", "monday")

    def on_tuesday(self) -> Self:
        """Run only on Tuesdays, and on any other day added in the same way."""
        return self._add("only_on", "tuesday")

    def on_wednesday(self) -> Self:
        """Run only on Wednesdays, and on any other day added in the same way."""
        return self._add("only_on", "wednesday")

    def on_thursday(self) -> Self:
        """Run only on Thursdays, and on any other day added in the same way."""
        return self._add("only_on", "thursday")

    def on_friday(self) -> Self:
        """Run only on Fridays, and on any other day added in the same way."""
        return self._add("only_on", "friday")

    def on_saturday(self) -> Self:
        """Run only on Saturdays, and on any other day added in the same way."""
        return self._add("only_on", "saturday")

    def on_sunday(self) -> Self:
        """Run only on Sundays, and on any other day added in the same way."""
        return self._add("only_on", "sunday")

    def day_of_month(self, day: int) -> Self:
        """Run only on this day of the month, or on the last day of a month that is too short."""
        return self._add("only_on", f"day {day}")

    def on_business_days(self) -> Self:
        """Run only on business days: Monday to Friday, or the working days of the `calendar`."""
        return self._add("only_on", "business days")

    def on_first_business_day_of_month(self) -> Self:
        """Run only on the first business day of each month."""
        return self.on_business_day(1)

    def on_last_business_day_of_month(self) -> Self:
        """Run only on the last business day of each month."""
        return self.on_business_day(-1)

    def on_business_day(self, number: int) -> Self:
        """Run only on the nth business day of each month. A negative number counts from the month's end."""
        return self._add("only_on", f"business day {number}")

    def calendar(self, code: str, days_off: Iterable[str | date] = ()) -> Self:
        """Take business days from a country ("US"), a subdivision ("DE-BY") or a market ("NYSE"), less `days_off`."""
        return self._set(calendar=code).days_off(*[days_off] if isinstance(days_off, str | date) else days_off)

    def days_off(self, *days: str | date) -> Self:
        """Exclude these dates from the business days."""
        return self._add("days_off", *days)

    def team(self, name: str | None) -> Self:
        """Give the job to this team instead of the scheduler's or, with None, to no team."""
        return self._set(team=name)

    def tags(self, *names: str | list[str] | tuple[str, ...]) -> Self:
        """Add tags, by which lists of jobs can be filtered."""
        for given in names:
            self._add("tags", *given if isinstance(given, list | tuple) else [given])
        return self

    def disable(self) -> Self:
        """Switch off the schedule, but keep the job."""
        return self._set(enabled=False)

    def overlap(self, rule: Literal["skip", "queue", "replace", "allow"]) -> Self:
        """Choose what happens to a new run while an earlier one has not finished.

        It is skipped ("skip", the default), waits ("queue"), cancels the earlier run ("replace") or runs alongside it
        ("allow").
        """
        return self._set(overlap=rule)

    def with_no_overlaps(self) -> Self:
        """Never run twice at once. This is `overlap("skip")`, unless "queue" or "replace" is already set."""
        return self if self._fields.get("overlap") in (Overlap.QUEUE, Overlap.REPLACE) else self.overlap("skip")

    def misfire(self, rule: Literal["once", "skip", "all"], *, grace: Length | None = None) -> Self:
        """Choose what happens to slots that passed while no beat was running.

        "once" (the default) runs the latest, and "all" runs each in order. "skip" runs the latest only if it is at most
        `grace` late (default 60 s).
        """
        return self._set(misfire=rule, misfire_grace=grace)

    def parameters(self, *names: str) -> Self:
        """Let operators give these settings, or arguments of the function, for a run that they start."""
        return self._add("parameters", *names)

    def keep_runs(self, count: int | Literal["all"]) -> Self:
        """Set how many successful runs, and how many failed ones, the history keeps. Default: 300."""
        return self._set(keep_runs=count)

    def pause_after(self, failures: int) -> Self:
        """Pause the job once this many of its runs have failed in a row."""
        return self._set(pause_after=failures)

    def keep_for(self, length: Length) -> Self:
        """Keep finished runs in the history for this long."""
        return self._set(keep_for=length)

    def alerts(self, **rules: Unpack[AlertKeys]) -> Self:
        """Override the project's alert rules for this job, as in `alerts(consecutive_failures=3)`."""
        return self._set(alerts=self._fields.get("alerts", {}) | rules)

    def _cron_at(self, at: str | time, *, day: str = "*", weekday: str = "*") -> Self:
        try:
            clock = parse_time_of_day(str(at))
        except ScheduleError as error:
            raise self._error(error) from None
        if not clock.second:
            return self.schedule(f"{clock.minute} {clock.hour} {day} * {weekday}")
        days = f"{day} * ?" if weekday == "*" else f"? * {weekday}"
        return self.schedule(f"{clock.second} {clock.minute} {clock.hour} {days}")


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
