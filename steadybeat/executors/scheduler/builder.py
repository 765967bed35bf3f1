"""When a scheduler's task fires, said call by call and kept as the keys of the job model."""

from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.registry import LoadError
from steadybeat.schedules import ScheduleError, format_duration, parse_time_of_day, parse_weekday

Length = str | float | timedelta
"""A duration: "30s", a number of seconds, or a timedelta."""

_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_DAYS_IN_EVERY_MONTH = 28


class SchedulerError(LoadError, ValueError):
    """A scheduler or one of its tasks cannot be used as it is declared."""


class TaskBuilder:
    """Frequency, bounds and constraints."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._fields: dict[str, Any] = {}

    def schedule(self, text: str) -> Self:
        """Any schedule text that a job file takes."""
        if "schedule" in self._fields:
            raise self._error(f'it has the frequency "{self._fields["schedule"]}" already; use a second task')
        return self._set(schedule=text)

    def cron(self, expression: str) -> Self:
        return self.schedule(expression)

    def every(self, amount: Length, unit: str = "") -> Self:
        """At a fixed rate, counted from the first deploy or from `start_on`."""
        return self.schedule(f"every {self._length(amount, unit)}")

    def every_minute(self) -> Self:
        return self.schedule("* * * * *")

    def every_hour(self) -> Self:
        return self.schedule("0 * * * *")

    def every_day(self) -> Self:
        return self.daily_at("00:00")

    def every_week(self) -> Self:
        return self.weekly_on("monday")

    def every_month(self) -> Self:
        return self.monthly_on(1)

    def daily_at(self, at: str | time) -> Self:
        return self._on_the_clock(at)

    def weekly_on(self, weekday: int | str, at: str | time = "00:00") -> Self:
        """1 is Monday; names work too."""
        try:
            number = parse_weekday(weekday)
        except ScheduleError as error:
            raise self._error(error) from None
        return self._on_the_clock(at, weekday=_WEEKDAYS[number - 1])

    def monthly_on(self, day: int, at: str | time = "00:00") -> Self:
        """A month that is too short has its run on its last day."""
        if type(day) is not int or not 1 <= day <= 31:
            raise self._error(f"monthly_on takes a day from 1 to 31, not {day!r}")
        if day > _DAYS_IN_EVERY_MONTH:
            return self._on_the_clock(at).day_of_month(day)
        return self._on_the_clock(at, day=str(day))

    def second_delay(self, seconds: Length) -> Self:
        """At once, and then this long after each run ends."""
        return self.schedule(f"delay {self._length(seconds)}")

    def once_at(self, instant: str | date) -> Self:
        return self.schedule(f"at {instant}")

    def on_startup(self) -> Self:
        """When a beat starts and no other is alive."""
        return self.schedule("@startup")

    def manual(self) -> Self:
        """Only on demand."""
        return self.schedule("manual")

    def start_on(self, instant: str | date) -> Self:
        return self._set(start=instant)

    def end_on(self, instant: str | date) -> Self:
        """A date includes that whole day."""
        return self._set(end=instant)

    def with_delay(self, amount: Length, unit: str = "") -> Self:
        """The wait before the first run. Restarts do not repeat it."""
        return self._set(initial_delay=self._length(amount, unit))

    def between(self, opening: str | time, closing: str | time) -> Self:
        """A daily window, which may wrap midnight."""
        if "between" in self._fields:
            raise self._error("it has a daily window already; use a second task")
        return self._set(between=(opening, closing))

    def in_timezone(self, zone: str | ZoneInfo) -> Self:
        return self._set(timezone=str(zone))

    def spread(self, width: Length) -> Self:
        """Shift every slot by a stable offset below this."""
        return self._set(spread=width)

    def on_weekdays(self) -> Self:
        return self._add("only_on", "weekdays")

    def on_weekends(self) -> Self:
        return self._add("only_on", "weekends")

    def on_monday(self) -> Self:
        return self._add("only_on", "monday")

    def on_tuesday(self) -> Self:
        return self._add("only_on", "tuesday")

    def on_wednesday(self) -> Self:
        return self._add("only_on", "wednesday")

    def on_thursday(self) -> Self:
        return self._add("only_on", "thursday")

    def on_friday(self) -> Self:
        return self._add("only_on", "friday")

    def on_saturday(self) -> Self:
        return self._add("only_on", "saturday")

    def on_sunday(self) -> Self:
        return self._add("only_on", "sunday")

    def day_of_month(self, day: int) -> Self:
        """That day, or the last of a month that is too short."""
        return self._add("only_on", f"day {day}")

    def on_business_days(self) -> Self:
        return self._add("only_on", "business days")

    def on_first_business_day_of_month(self) -> Self:
        return self.on_business_day(1)

    def on_last_business_day_of_month(self) -> Self:
        return self.on_business_day(-1)

    def on_business_day(self, number: int) -> Self:
        """Of each month; a negative number counts from its end."""
        return self._add("only_on", f"business day {number}")

    def calendar(self, code: str, days_off: Iterable[str | date] = ()) -> Self:
        """Whose business days count: a country ("US"), a subdivision ("DE-BY") or a market ("NYSE")."""
        return self._set(calendar=code).days_off(*[days_off] if isinstance(days_off, str | date) else days_off)

    def days_off(self, *days: str | date) -> Self:
        """Further dates that are not business days."""
        return self._add("days_off", *days)

    def description(self, text: str) -> Self:
        return self._set(description=text)

    def disable(self) -> Self:
        """Keep the job, and stop its schedule."""
        return self._set(enabled=False)

    def retry(
        self,
        *,
        attempts: int | Literal["unlimited"],
        delay: Length | None = None,
        backoff: float | None = None,
        max_delay: Length | None = None,
    ) -> Self:
        """`attempts` counts the first one, so 3 retries twice."""
        return self._set(retry=_given(attempts=attempts, delay=delay, backoff=backoff, max_delay=max_delay))

    def timeout(self, length: Length) -> Self:
        return self._set(timeout=length)

    def cancel_grace(self, length: Length) -> Self:
        """How long a cancelled run has to stop by itself."""
        return self._set(cancel_grace=length)

    def overlap(self, rule: Literal["skip", "queue", "replace", "allow"]) -> Self:
        return self._set(overlap=rule)

    def with_no_overlaps(self) -> Self:
        """States the default. `queue` and `replace` never overlap either, so they stay."""
        return self if self._fields.get("overlap") in (Overlap.QUEUE, Overlap.REPLACE) else self.overlap("skip")

    def misfire(self, rule: Literal["once", "skip", "all"], *, grace: Length | None = None) -> Self:
        return self._set(misfire=rule, misfire_grace=grace)

    def locks(self, *names: str | list[str]) -> Self:
        """Jobs that share a name never run at once."""
        for given in names:
            self._add("locks", *given if isinstance(given, list) else [given])
        return self

    def queue(self, name: str) -> Self:
        return self._set(queue=name)

    def expires(self, length: Length) -> Self:
        """Do not start a run that has waited this long."""
        return self._set(expires=length)

    def keep_runs(self, count: int | Literal["all"]) -> Self:
        return self._set(keep_runs=count)

    def alerts(self, **rules: Any) -> Self:
        return self._set(alerts=self._fields.get("alerts", {}) | rules)

    def broadcast(self) -> Self:
        """Run once on every live worker."""
        return self._set(broadcast=True)

    def shards(self, count_or_parameters: int | Iterable[Any]) -> Self:
        is_one_value = isinstance(count_or_parameters, str | Mapping)
        if isinstance(count_or_parameters, Iterable) and not is_one_value:
            count_or_parameters = list(count_or_parameters)
        return self._set(shards=count_or_parameters)

    def parts(self, *, concurrency: int | None = None, retry: Mapping[str, Any] | None = None) -> Self:
        """How many parts of a run are out at once, and how each is retried."""
        return self._set(parts=self._fields.get("parts", {}) | _given(concurrency=concurrency, retry=retry))

    def _on_the_clock(self, at: str | time, *, day: str = "*", weekday: str = "*") -> Self:
        try:
            clock = parse_time_of_day(str(at))
        except ScheduleError as error:
            raise self._error(error) from None
        if not clock.second:
            return self.schedule(f"{clock.minute} {clock.hour} {day} * {weekday}")
        days = f"{day} * ?" if weekday == "*" else f"? * {weekday}"
        return self.schedule(f"{clock.second} {clock.minute} {clock.hour} {days}")

    def _length(self, amount: Length, unit: str = "") -> str:
        try:
            return f"{format_duration(amount) if isinstance(amount, timedelta) else amount} {unit}".strip()
        except ScheduleError as error:
            raise self._error(error) from None

    def _set(self, **fields: Any) -> Self:
        self._fields |= fields
        return self

    def _add(self, key: str, *values: Any) -> Self:
        return self._set(**{key: [*self._fields.get(key, ()), *values]})

    def _error(self, *complaints: object) -> SchedulerError:
        return SchedulerError("\n".join(f"{self._label}: {complaint}" for complaint in complaints))


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
