"""The base class of everything a job can run."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from steadybeat.executors.context import RunContext
from steadybeat.executors.outcome import Outcome


class Executor:
    """A kind of work. Each run gets a new instance.

    Override `do_execute` and the outcome is recorded for you, or `execute` to give the verdict yourself.
    """

    type: ClassVar[str] = ""
    """The unique name by which jobs refer to this executor."""

    name: ClassVar[Any] = ""
    """Shown to people; may be a lazy translation."""

    Settings: ClassVar[Any] = None
    """A pydantic model for the job's settings. Without one, `run.settings` is a plain dict."""

    runs_code: ClassVar[bool] = False
    """Whether its settings amount to code, so that only code and job files may define its jobs."""

    listed: ClassVar[bool] = True
    """Whether the console offers it. One that was generated for a scheduler's task is not listed."""

    def execute(self, run: RunContext) -> Any:
        run.progressing()
        run.verdict = run.concluded(awaited(self.do_execute(run)))

    def do_execute(self, run: RunContext) -> Any:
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
    """The value of a call to a function that may be plain or `async`."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{result.__name__} is a generator, so its body never ran; return instead of yielding")
    return asyncio.run(_wait_for(result)) if inspect.isawaitable(result) else result


async def _wait_for(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
