"""The `run` that an executor receives."""

import logging
import re
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic, Protocol, TypeAlias, get_origin, overload

from typing_extensions import TypeVar  # Before Python 3.13, that of `typing` takes no default.

from steadybeat.executors.checkpoints import Checkpoint
from steadybeat.executors.history import History
from steadybeat.executors.outcome import SUCCESS, Outcome, Status
from steadybeat.executors.outputs import Outputs
from steadybeat.executors.secrets import Masker

SettingsT = TypeVar("SettingsT", default=Any)
ItemT = TypeVar("ItemT")
Json: TypeAlias = "str | int | float | bool | Sequence[Json] | Mapping[str, Json] | None"
JsonT = TypeVar("JsonT", bound=Json)

Level = str | Callable[..., object]
"""A method of the executor, or its name."""


def key_of_slot(job_name: str, slot: datetime) -> str:
    """A scheduled run's idempotency key. Other systems store it, so it must not change between releases."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"steadybeat:{job_name}:{slot.astimezone(UTC).isoformat()}"))


class Host(Protocol):
    """What a run needs from its environment, which is a worker or the testing kit."""

    @property
    def cancelled(self) -> bool: ...

    @property
    def idempotency_key(self) -> str: ...

    @property
    def history(self) -> History: ...

    def note(self, text: str, level: int, *, is_printed: bool = False) -> None:
        """`is_printed` marks text from stdout or stderr, which the alert rule `on_output` sends."""

    def progress(self, done: float, total: float | None, message: str) -> None: ...

    def map(self, level: Level, items: Iterable[Any]) -> int: ...


@dataclass(frozen=True)
class Shard:
    """Identifies one part of a sharded or broadcast run."""

    index: int
    total: int
    parameter: Any = None


@dataclass(eq=False, kw_only=True)
class RunContext(Generic[SettingsT]):
    """The `run` that an executor, a task's function or a callback receives. It describes one attempt of a job.

    Its methods are safe to call from threads and from `async` code. Annotate it as `RunContext[Settings]` to have a
    type checker know `run.settings`.
    """

    id: str
    """The run's unique id. Each attempt has its own."""
    job_name: str
    """The name of the job that this run belongs to."""
    settings: SettingsT = field(repr=False)
    """The job's settings, with secrets resolved: an instance of the executor's `Settings`, or else a dict."""
    parameters: dict[str, Any] = field(default_factory=dict, repr=False)
    """The settings that were given for this run alone, as JSON data. `settings` includes them."""
    scheduled_for: datetime
    """The time that the run was scheduled for, in the job's zone. For a manual run, the time it was requested."""
    attempt: int = 1
    """The number of this attempt: 1 at first, 2 for the first retry, and so on."""
    shard: Shard | None = None
    """The `index` (from 0), `total` and `parameter` of this part of a sharded or broadcast run. Otherwise None."""
    host: Host = field(repr=False)
    mask: Masker = field(default_factory=Masker, repr=False)
    # In a list, so that a copy of the run shares it.
    shared_verdict: list[Outcome | None] = field(default_factory=lambda: [None], repr=False)

    @property
    def verdict(self) -> Outcome | None:
        """The outcome that the body has reported so far, with `succeeded` or `errored`."""
        return self.shared_verdict[0]

    @verdict.setter
    def verdict(self, outcome: Outcome | None) -> None:
        self.shared_verdict[0] = outcome

    @property
    def cancelled(self) -> bool:
        """Whether the run has been asked to stop. A long body should check this regularly, and return if it is true."""
        return self.host.cancelled

    @property
    def idempotency_key(self) -> str:
        """A key that is the same for every attempt of a slot. Each part of a distributed run has its own.

        Pass it to any system in which a retry must not repeat an effect.
        """
        return self.host.idempotency_key

    @property
    def last_success_at(self) -> datetime | None:
        """When the job last succeeded, or None if it never has. In a step, the job is the whole workflow."""
        return self.host.history.last_success_at()

    @cached_property
    def outputs(self) -> Mapping[str, Any]:
        """The outputs of the steps that this one comes after, directly or not, and that have succeeded. By name.

        With `schedule: after NAME`, it also has the output of that job's run under NAME.
        """
        return Outputs(self.host.history)

    @overload
    def checkpoint(self, name: str, function: Callable[[], Awaitable[JsonT]]) -> Coroutine[Any, Any, JsonT]: ...

    @overload
    def checkpoint(self, name: str, function: Callable[[], Awaitable[object]]) -> Coroutine[Any, Any, Any]: ...

    @overload
    def checkpoint(self, name: str, function: Callable[[], JsonT]) -> JsonT: ...

    @overload
    def checkpoint(self, name: str, function: Callable[[], object]) -> Any: ...

    def checkpoint(self, name: str, function: Callable[[], Any]) -> Any:
        """Call `function` and store its result, unless an attempt with this `idempotency_key` has done so under `name`.

        Returns the stored result, as JSON data. If `function` is `async`, or returns an awaitable, await this call.

        Raises:
            CheckpointError: The result cannot be stored whole, or holds a secret.
        """
        return Checkpoint(self, self.host.history, name, function).result()

    def note(self, message: object, level: int = logging.INFO) -> None:
        """Add a line to the run's log, at a `logging` level. Secrets in it are masked."""
        if not isinstance(level, int):
            raise TypeError(f"run.note takes one message and a level such as logging.WARNING, not the level {level!r}")
        if level < 0:
            raise ValueError(f"run.note takes a level such as logging.WARNING, which is never negative, not {level}")
        self.host.note(self.mask(str(message)), int(level))

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Report that `done` of `total` units of work are complete. The console and `AsyncResult` show this."""
        numbers = _number("done", done), None if total is None else _number("total", total)
        self.host.progress(*numbers, self.mask(str(message)))

    def map(self, level: "str | Callable[[RunContext[SettingsT], ItemT], object]", items: Iterable[ItemT]) -> int:
        """Have a method of the executor, given as `self.pages` or `"pages"`, called once for each item, on any worker.

        Returns the number of items. The executor's `reduce` method receives the results.
        """
        return self.host.map(level, items)

    def progressing(self, message: str = "") -> None:
        """Report that the run is still in progress, undoing an earlier `succeeded` or `errored`. Logs `message`."""
        self.verdict = None
        if message:
            self.note(message)

    def succeeded(self, output: Any = None) -> None:
        """Report success, with the run's output. It takes effect when the executor's method returns."""
        self.verdict = Outcome(Status.SUCCEEDED, output)

    def errored(self, error: BaseException | str = "the executor reported an error", output: Any = None) -> None:
        """Report failure, with an exception or a message. It takes effect when the executor's method returns."""
        self.verdict = Outcome.of_error(error, output)

    def concluded(self, returned: Any) -> Outcome:
        """The outcome of a method that returned `returned`: success, unless the method called `errored`."""
        verdict = self.verdict or SUCCESS
        return verdict if returned is None else replace(verdict, output=returned)


def is_run_annotation(annotation: object) -> bool:
    """Whether this is `RunContext` or `RunContext[...]`, perhaps as text."""
    if isinstance(annotation, str):
        return bool(re.fullmatch(r"""['"]?(\w+\.)*RunContext(\[.*\])?['"]?""", annotation))
    return (get_origin(annotation) or annotation) is RunContext


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"run.progress(done, total, message) takes a number as {name}, not {value!r}") from None
