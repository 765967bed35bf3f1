"""One task of a scheduler: what it calls, its callbacks, and running it in process."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any, Concatenate, ParamSpec, Protocol, Self, overload

from pydantic import BaseModel

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor, Hooks
from steadybeat.executors.history import GivenHistory
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.spec import JobSpec, parse_job, timing_problem
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import LoadError, registry
from steadybeat.executors.runtime import in_process
from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.executors.scheduler import callbacks, viability
from steadybeat.executors.scheduler.bodies import FUNCTION_PREFIX, Body, body_of, generated_executor
from steadybeat.executors.scheduler.builder import TaskBuilder
from steadybeat.executors.scheduler.callbacks import Callback
from steadybeat.schedules import ScheduleError, Timetable, parse_instant

P = ParamSpec("P")

_ANY_BODY = Body(FUNCTION_PREFIX, executor=generated_executor(FUNCTION_PREFIX, lambda run: None))
"""A placeholder, so that a task's timing can be validated before it has a body."""


class RunError(Exception):
    """The `error` given to callbacks if the body raised none: it timed out, called `run.errored`, or a part failed."""


@dataclass(frozen=True)
class TaskStats:
    last_run_at: datetime | None = None
    last_status: Status | None = None
    next_run_at: datetime | None = None
    triggered: int = 0
    succeeded: int = 0
    failed: int = 0


class _WithSettings(Protocol[P]):
    """An executor, seen by the keywords that its `Settings` take."""

    @property
    def Settings(self) -> Callable[P, BaseModel]: ...


class _TakesRunByKeyword(Protocol):
    def __call__(self, first: Any, /, *, run: RunContext) -> object: ...


_TakesRunLater = (
    _TakesRunByKeyword
    | Callable[Concatenate[Any, RunContext, ...], object]
    | Callable[Concatenate[Any, Any, RunContext, ...], object]
)
"""A function whose `run` is not its first parameter. Types cannot express its other arguments."""


class TaskOwner(Protocol):
    """What a task uses of the scheduler that it belongs to."""

    name: str
    timezone: str | None
    is_registered: bool

    def on_success(self, run: RunContext, output: Any) -> Any: ...

    def on_error(self, run: RunContext, error: Exception) -> Any: ...


class Ledger:
    """The ledger operations that schedulers use.

    This base class is for processes without a ledger. The Django app replaces `Task.ledger` with a subclass.
    """

    def default_timezone(self) -> str:
        return os.environ.get("STEADYBEAT_TIMEZONE") or "UTC"

    def stats(self, job_name: str) -> TaskStats | None:
        return None

    def retire(self, scheduler_name: str) -> bool:
        """Retire a scheduler's jobs. Returns False if the ledger has no such scheduler."""
        return False


class Task(TaskBuilder):
    """One job that a scheduler declares: what it calls, when it runs, and its policies and callbacks.

    Create it with `Scheduler.task`. It needs one `call` and exactly one frequency, such as `every` or `daily_at`.
    Constraints, such as `on_weekdays`, filter that frequency. Each of these methods returns the task, so they can be
    chained in any order. A duration is text such as "30s", a number of seconds or a `timedelta`.
    """

    ledger = Ledger()

    def __init__(self, scheduler: TaskOwner, name: str) -> None:
        super().__init__(f'scheduler "{scheduler.name}", task "{name}"')
        self.scheduler = scheduler
        self.name = name
        """The task's name within its scheduler."""
        self.job_name = f"{scheduler.name}.{name}"
        """The name of the task's job: `<scheduler>.<task>`."""
        self._body: Body | None = None
        self._callbacks: dict[str, list[Callback]] = {}
        self._local_stats = TaskStats()
        self._last_success_at: datetime | None = None

    def __repr__(self) -> str:
        return f"<Task {self.job_name}>"

    @property
    def enabled(self) -> bool:
        """Whether the schedule is switched on. False after `disable`."""
        return bool(self._fields.get("enabled", True))

    @overload  # Parameters may supply the arguments.
    def call(self, target: Callable[..., object], /) -> Self: ...
    @overload
    def call(self, target: type[Executor], /, settings: Mapping[str, Any] | BaseModel, **more: Any) -> Self: ...
    @overload
    def call(self, target: type[_WithSettings[P]], /, *args: P.args, **kwargs: P.kwargs) -> Self: ...
    @overload
    def call(
        self, target: Callable[Concatenate[RunContext, P], object], /, *args: P.args, **kwargs: P.kwargs
    ) -> Self: ...
    @overload
    def call(self, target: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Self: ...
    @overload
    def call(self, target: str | _TakesRunLater, /, *args: Any, **kwargs: Any) -> Self: ...
    def call(self, target: object, /, *args: Any, **kwargs: Any) -> Self:
        """Set what the task runs: a function or Celery task with its arguments, or an executor with its settings.

        An executor is given as its class or its type. A function may be `async`, and gets the run context in a
        parameter that is named `run` or annotated `RunContext`.
        """
        if self._body:
            raise self._error("it calls something already; use a second task")
        try:
            self._body = body_of(self.job_name, target, args, kwargs)
        except TypeError as error:
            raise self._error(error) from None
        return self

    def when(self, predicate: Callback) -> Self:
        """Call `predicate(run)` on the worker before each attempt. If it is false, the run is recorded as skipped."""
        return self._add_callback("when", predicate)

    def before(self, callback: Callback) -> Self:
        """Call `callback(run)` before the body. If it raises, the run fails and the body does not start."""
        return self._add_callback("before", callback)

    def on_success(self, callback: Callback) -> Self:
        """Call `callback(run, output)` after the body succeeds. An exception in it is only logged."""
        return self._add_callback("on_success", callback, "output")

    def on_failure(self, callback: Callback) -> Self:
        """Call `callback(run, error)` after each failed attempt. An exception in it is only logged."""
        return self._add_callback("on_failure", callback, "error")

    def after(self, callback: Callback) -> Self:
        """Call `callback(run, outcome)` after the success or failure callbacks, also if the run was cancelled."""
        return self._add_callback("after", callback, "outcome")

    def run(
        self,
        parameters: Mapping[str, Any] | BaseModel | None = None,
        *,
        scheduled_for: str | date | None = None,
        attempt: int = 1,
        retry: bool = False,
    ) -> RunResult:
        """Run the body and its callbacks in this process, without a worker or database, and return the result.

        `parameters` are settings or keyword arguments for this run, which are checked as `enqueue` checks them.
        With `retry`, follow the retry policy without its delays, and return the result of the last attempt.
        """
        body = self._required_body()
        if body.missing and not parameters:
            raise self._error(body.missing)
        if not (executor := body.executor or registry.find(body.name)):
            raise self._error(f'only the name "{body.name}" is known here; pass the class or task to run it in process')
        spec = self._parse(body)
        slot = parse_instant(scheduled_for or datetime.now(UTC), spec.timetable.zone)
        for result in in_process.attempts(
            executor, spec, self.hooks(), slot, attempt, GivenHistory(self._last_success_at), parameters
        ):
            self._record_result(result, slot)
            if not retry:
                break
        return result

    def next_runs(self, count: int = 10, *, after: str | date | None = None) -> list[datetime]:
        """List the next slots strictly later than `after` (default: now), in the task's zone.

        Intervals and delays count as if the task were first deployed at `after`. A disabled task has no slots.
        """
        timetable = self.timetable()
        instant = parse_instant(after or datetime.now(UTC), timetable.zone)
        return timetable.upcoming(instant, count) if self.enabled else []

    def stats(self) -> TaskStats:
        """Return `last_run_at`, `last_status`, `next_run_at` and the totals `triggered`, `succeeded` and `failed`.

        The values come from the ledger. In two cases they describe this process's calls of `run` instead: if no
        ledger has the job, and if `run` has been called while the scheduler is not registered, as in a test.
        """
        is_under_test = self._local_stats.triggered and not self.scheduler.is_registered
        if not is_under_test and (recorded := self.ledger.stats(self.job_name)):
            return recorded
        upcoming = self.next_runs(1) if "schedule" in self._fields else []
        return replace(self._local_stats, next_run_at=next(iter(upcoming), None))

    def spec(self) -> JobSpec:
        """The definition of the task's job. Raises SchedulerError for any mistake that would stop a start-up."""
        body = self._required_body()
        spec = self._check_can_fire(self._parse(body))
        if body.missing and spec.schedule != "manual":
            raise self._error(body.missing)
        return spec

    def timetable(self) -> Timetable:
        return self._check_can_fire(self._parse(_ANY_BODY)).timetable

    def hooks(self) -> Hooks:
        scheduler = self.scheduler
        succeeding = [
            *self._callbacks.get("on_success", []),
            self._adapted(scheduler.on_success, "output"),
            callbacks.on_any_success.send,
        ]
        failing = [
            *self._callbacks.get("on_failure", []),
            self._adapted(scheduler.on_error, "error"),
            callbacks.on_any_error.send,
        ]
        return Hooks(
            predicates=self._callbacks.get("when", []),
            before=[callbacks.before_any_task.send, *self._callbacks.get("before", [])],
            after=[
                *map(_if_succeeded, succeeding),
                *map(_if_failed, failing),
                *self._callbacks.get("after", []),
                callbacks.after_any_task.send,
            ],
        )

    def executor_class(self) -> type[Executor] | None:
        """None if the body is a Celery task, or an executor that was given by name."""
        return self._required_body().executor_class

    def install(self) -> None:
        """Register the task's executor and hooks, so that this process can execute its job."""
        try:
            if executor := self.executor_class():
                registry.register(executor)
        except LoadError as error:
            raise self._error(error) from None
        registry.hooks[self.job_name] = self.hooks()

    def uninstall(self) -> None:
        registry.hooks.pop(self.job_name, None)
        registry.executors.pop(FUNCTION_PREFIX + self.job_name, None)

    def _required_body(self) -> Body:
        if not self._body:
            raise self._error("it calls nothing; add .call(...)")
        return self._body

    def _parse(self, body: Body) -> JobSpec:
        data = {"name": self.job_name, "executor": body.name, "settings": body.settings, "schedule": "manual"}
        zone = self.scheduler.timezone or self.ledger.default_timezone()
        executor = body.executor_class
        try:
            with registry.temporarily_registered(executor) if executor else nullcontext():
                return parse_job(data | self._fields, default_timezone=zone)
        except InvalidJobError as error:
            raise self._error(*(problem.message for problem in error.problems)) from None
        except LoadError as error:
            raise self._error(error) from None

    def _check_can_fire(self, spec: JobSpec) -> JobSpec:
        if self.enabled and "schedule" not in self._fields:
            raise self._error('it has no frequency; add one, such as .daily_at("08:00"), or say .manual()')
        try:
            viability.check_fires(spec, datetime.now(UTC))
        except ScheduleError as error:
            raise self._error(timing_problem(spec, error).message) from None
        return spec

    def _add_callback(self, kind: str, callback: Callback, *details: str) -> Self:
        self._callbacks.setdefault(kind, []).append(self._adapted(callback, *details))
        return self

    def _adapted(self, callback: Callback, *details: str) -> Callback:
        try:
            return callbacks.adapted(callback, "run", *details)
        except TypeError as error:
            raise self._error(error) from None

    def _record_result(self, result: RunResult, at: datetime) -> None:
        before = self._local_stats
        succeeded = result.status is Status.SUCCEEDED
        self._last_success_at = at if succeeded else self._last_success_at
        self._local_stats = TaskStats(
            last_run_at=at,
            last_status=before.last_status if result.status is Status.SKIPPED else result.status,
            triggered=before.triggered + 1,
            succeeded=before.succeeded + succeeded,
            failed=before.failed + (result.status is Status.FAILED),
        )


def _if_succeeded(callback: Callback) -> Callable[[RunContext, Outcome], Any]:
    return lambda run, outcome: outcome.status is Status.SUCCEEDED and callback(run, outcome.output)


def _if_failed(callback: Callback) -> Callable[[RunContext, Outcome], Any]:
    def call(run: RunContext, outcome: Outcome) -> Any:
        # A timeout is raised as a BaseException, which a callback's `except Exception` would not catch.
        error = outcome.exception if isinstance(outcome.exception, Exception) else RunError(outcome.reason)
        return outcome.status is Status.FAILED and callback(run, error)

    return call
