"""What a task and a workflow's step have in common: a body, and the callbacks around it."""

from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, Protocol, Self, overload

from pydantic import BaseModel

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor, Hooks
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import LoadError, registry
from steadybeat.executors.scheduler import callbacks
from steadybeat.executors.scheduler.bodies import FUNCTION_PREFIX, Body, body_of
from steadybeat.executors.scheduler.builder import Builder, PartsBuilder
from steadybeat.executors.scheduler.callbacks import Callback

P = ParamSpec("P")


class RunError(Exception):
    """The `error` given to callbacks if the body raised none: it timed out, called `run.errored`, or a part failed."""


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
    team: str | None
    is_registered: bool

    def on_success(self, run: RunContext, output: Any) -> Any: ...

    def on_error(self, run: RunContext, error: Exception) -> Any: ...


class Conditions(Builder):
    """The callbacks that come before a run."""

    def __init__(self, label: str) -> None:
        super().__init__(label)
        self._callbacks: dict[str, list[Callback]] = {}

    def when(self, predicate: Callback) -> Self:
        """Call `predicate(run)` on the worker before each attempt. If it is false, the run is recorded as skipped."""
        return self._add_callback("when", predicate)

    def before(self, callback: Callback) -> Self:
        """Call `callback(run)` before the body. If it raises, the run fails and the body does not start."""
        return self._add_callback("before", callback)

    def _add_callback(self, kind: str, callback: Callback, *details: str) -> Self:
        self._callbacks.setdefault(kind, []).append(self._adapted(callback, *details))
        return self

    def _adapted(self, callback: Callback, *details: str) -> Callback:
        try:
            return callbacks.adapted(callback, "run", *details)
        except TypeError as error:
            raise self._error(error) from None


class Calling(Conditions, PartsBuilder):
    scheduler: TaskOwner
    _code_name: str
    """The name under which its function and hooks are registered."""
    _kind = "task"
    _body: Body | None = None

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
        """Set what it runs: a function or Celery task with its arguments, or an executor with its settings.

        An executor is given as its class or its type. A function may be `async`, and gets the run context in a
        parameter that is named `run` or annotated `RunContext`.
        """
        if self._body:
            raise self._error(f"it calls something already; use a second {self._kind}")
        try:
            self._body = body_of(self._code_name, target, args, kwargs, is_step=self._kind == "step")
        except TypeError as error:
            raise self._error(error) from None
        return self

    def on_success(self, callback: Callback) -> Self:
        """Call `callback(run, output)` after the body succeeds. An exception in it is only logged."""
        return self._add_callback("on_success", callback, "output")

    def on_failure(self, callback: Callback) -> Self:
        """Call `callback(run, error)` after each failed attempt. An exception in it is only logged."""
        return self._add_callback("on_failure", callback, "error")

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
        """Register its executor and hooks, so that this process can execute it."""
        try:
            if executor := self.executor_class():
                registry.register(executor)
        except LoadError as error:
            raise self._error(error) from None
        registry.hooks[self._code_name] = self.hooks()

    def uninstall(self) -> None:
        registry.hooks.pop(self._code_name, None)
        registry.executors.pop(FUNCTION_PREFIX + self._code_name, None)

    def _required_body(self) -> Body:
        if not self._body:
            raise self._error("it calls nothing; add .call(...)")
        return self._body


def _if_succeeded(callback: Callback) -> Callable[[RunContext, Outcome], Any]:
    return lambda run, outcome: outcome.status is Status.SUCCEEDED and callback(run, outcome.output)


def _if_failed(callback: Callback) -> Callable[[RunContext, Outcome], Any]:
    def call(run: RunContext, outcome: Outcome) -> Any:
        # A timeout is raised as a BaseException, which a callback's `except Exception` would not catch.
        error = outcome.exception if isinstance(outcome.exception, Exception) else RunError(outcome.reason)
        return outcome.status is Status.FAILED and callback(run, error)

    return call
