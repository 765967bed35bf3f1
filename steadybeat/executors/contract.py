"""The `Executor` base class, and the hooks that can surround an executor's body."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

from steadybeat.executors.context import RunContext
from steadybeat.executors.outcome import Outcome

blocking_await: ContextVar[Callable[[Awaitable[Any]], Any] | None] = ContextVar("steadybeat_await", default=None)
"""Replaces the way in which `awaited` runs an awaitable."""


class Executor:
    """Base class for the code that a job runs. Each run gets a new instance.

    Set `type` and override `do_execute`. Override `execute` instead to report success or failure yourself.
    """

    type: ClassVar[str] = ""
    """The unique name by which jobs refer to this executor."""

    name: ClassVar[Any] = ""
    """The name shown in the console. It may be a `gettext_lazy` string. Default: `type`."""

    Settings: ClassVar[Any] = None
    """A pydantic model for the job's settings. Without one, `run.settings` is a plain dict."""

    runs_code: ClassVar[bool] = False
    """Set it if the settings amount to code. Its jobs can then be defined only in code and in job files."""

    teams: ClassVar[Collection[str]] = ()
    """The teams whose jobs may be given this executor in the console or API. Empty for any team."""

    listed: ClassVar[bool] = True
    """Whether the console offers this executor for new jobs. False for those generated for a scheduler's tasks."""

    def execute(self, run: RunContext) -> Any:
        """Do the work, and report the result with `run.succeeded()` or `run.errored()`.

        The last of those calls takes effect when this method returns. The run fails if there was none, or if the method
        raises. The default implementation calls `do_execute`.
        """
        run.progressing()
        run.verdict = run.concluded(awaited(self.do_execute(run)))

    def do_execute(self, run: RunContext) -> Any:
        """Do the work, and return the run's output. It may be `async`.

        The run succeeds unless this method raises or calls `run.errored()`.
        """
        raise NotImplementedError(f"{class_path(type(self))} must define do_execute or execute")


@dataclass(frozen=True)
class Hooks:
    """Functions that are called around a job's body, each list in calling order. Any of them may be `async`."""

    predicates: Sequence[Callable[[RunContext], Any]] = ()
    before: Sequence[Callable[[RunContext], Any]] = ()
    after: Sequence[Callable[[RunContext, Outcome], Any]] = ()


NO_HOOKS = Hooks()


def class_path(executor: type) -> str:
    return f"{executor.__module__}.{executor.__qualname__}"


def display_name(executor: type[Executor]) -> str:
    """The executor's name in the active language."""
    return str(executor.name) or executor.type


def awaited(result: Any) -> Any:
    """Resolve what a plain or `async` function returned: run an awaitable to its end, and pass on any other value."""
    if result is None:
        return None
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{result.__name__} is a generator, so its body never ran; return instead of yielding")
    if not inspect.isawaitable(result):
        return result
    return wait(result) if (wait := blocking_await.get()) else asyncio.run(wait_for(result))


async def wait_for(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
