"""Adapts callbacks to the arguments that they accept, and defines the signals shared by all schedulers."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from steadybeat.executors.context import RunContext
from steadybeat.executors.outcome import Outcome
from steadybeat.executors.runtime.exits import CleanExit, call_user_code
from steadybeat.executors.runtime.runner import report_failed_callback

logger = logging.getLogger(__name__)

Callback = Callable[..., Any]
C = TypeVar("C", bound=Callback)


def adapted(callback: Callback, *offered: str) -> Callback:
    """Wrap a callback in a function that takes all the offered arguments, and passes on those that it accepts.

    Raises TypeError if the callback requires an argument that is not offered.
    """
    if not callable(callback):
        raise TypeError(f"a callback must be a function, not {callback!r}; pass it without calling it")
    try:
        signature = inspect.signature(callback)
    except ValueError:  # Some built-in functions have none.
        return lambda *_: callback()
    count = _arguments_taken(signature, offered)
    # Match by name where possible: `lambda error: ...` gets the error, although the run is offered first.
    names = list(signature.parameters)[:count]
    is_by_name = set(names) <= set(offered) and len(names) == count
    places = [offered.index(name) for name in names] if is_by_name else range(count)
    try:
        signature.bind(*offered[:count])
    except TypeError as error:
        name = getattr(callback, "__name__", "the callback")
        raise TypeError(f"{name} can be given ({', '.join(offered)}) or fewer: {error}") from None
    return lambda *arguments: callback(*(arguments[place] for place in places))


def call_and_log_errors(callback: Callback, subject: Any, *details: Any) -> None:
    """Call a callback whose first argument is a run or a scheduler. Exceptions are logged, not raised."""
    try:
        with suppress(CleanExit):
            call_user_code(callback, subject, *details)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(subject, RunContext):
            report_failed_callback(subject, Outcome.of_error(error).storable(subject.mask))
        else:
            logger.exception('A hook of the scheduler "%s" failed', subject.name)


class Signal:
    def __init__(self, *arguments: str) -> None:
        self._arguments = arguments
        self._receivers: list[tuple[Callback, Callback]] = []

    def connect(self, receiver: C) -> C:
        """Add a receiver and return it, so that this works as a decorator.

        Receivers are called in the order in which they were connected. Connecting one again has no effect.
        """
        if all(known != receiver for known, _ in self._receivers):
            self._receivers = [*self._receivers, (receiver, adapted(receiver, *self._arguments))]
        return receiver

    def disconnect(self, receiver: Callback) -> None:
        """Remove a receiver, if it is connected."""
        self._receivers = [pair for pair in self._receivers if pair[0] != receiver]

    def send(self, subject: Any, *details: Any) -> None:
        for _, receiver in self._receivers:
            call_and_log_errors(receiver, subject, *details)


before_any_task = Signal("run")
"""Sent with `(run)` before each attempt, after the task's `when` conditions and before its `before` callbacks."""
after_any_task = Signal("run", "outcome")
"""Sent with `(run, outcome)` after each attempt that was not skipped, when all other callbacks have run."""
on_any_success = Signal("run", "output")
"""Sent with `(run, output)` when a task succeeds, after the task's and the scheduler's `on_success`."""
on_any_error = Signal("run", "error")
"""Sent with `(run, error)` when an attempt fails, after the task's `on_failure` and the scheduler's `on_error`."""
scheduler_startup = Signal("scheduler")
"""Sent with `(scheduler)` once in each worker's main process, after the scheduler's `on_startup`."""
scheduler_shutdown = Signal("scheduler")
"""Sent with `(scheduler)` once in each worker's main process, after the scheduler's `on_shutdown`."""


def _arguments_taken(signature: inspect.Signature, offered: tuple[str, ...]) -> int:
    count = 0
    for parameter, name in zip(signature.parameters.values(), offered, strict=False):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return len(offered)
        # Do not override a default that captures a value, as in `lambda region=region: ...`.
        keeps_default = parameter.default is not parameter.empty and parameter.name != name
        if keeps_default or parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            break
        count += 1
    return count
