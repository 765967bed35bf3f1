"""The `run` that an executor receives."""

import logging
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Protocol

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.secrets import Masker


def key_of_slot(job_name: str, slot: datetime) -> str:
    """A scheduled run's idempotency key. Receivers store it, so it must not change between releases."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"steadybeat:{job_name}:{slot.astimezone(UTC).isoformat()}"))


class Host(Protocol):
    """What a run needs from the place where it executes: a worker, or a test."""

    @property
    def cancelled(self) -> bool: ...

    @property
    def idempotency_key(self) -> str: ...

    def note(self, text: str, level: int) -> None: ...

    def progress(self, done: float, total: float | None, message: str) -> None: ...

    def map(self, level: str, items: Iterable[Any]) -> int: ...


@dataclass(frozen=True)
class Shard:
    """One share of a sharded run."""

    index: int
    total: int
    parameter: Any = None


@dataclass(eq=False, kw_only=True)
class RunContext:
    """One attempt at one slot. Its methods are safe to call from threads and from `async` code."""

    id: str
    job_name: str
    settings: Any = field(repr=False)
    scheduled_for: datetime
    """The slot, in the job's zone. For a manual run, the time it was asked for."""
    attempt: int = 1
    last_success_at: datetime | None = None
    shard: Shard | None = None
    host: Host = field(repr=False)
    mask: Masker = field(default_factory=Masker, repr=False)
    verdict: Outcome | None = field(default=None, repr=False)

    @property
    def cancelled(self) -> bool:
        """Whether the run has been asked to stop. A long body should look now and then, and return."""
        return self.host.cancelled

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt of a slot. Each part has its own."""
        return self.host.idempotency_key

    def note(self, message: object, level: int = logging.INFO) -> None:
        """Add a line to the run's log."""
        if not isinstance(level, int):
            raise TypeError(f"run.note takes one message and a level such as logging.WARNING, not the level {level!r}")
        if level < 0:
            raise ValueError(f"run.note takes a level such as logging.WARNING, which is never negative, not {level}")
        self.host.note(self.mask(str(message)), int(level))

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        numbers = _number("done", done), None if total is None else _number("total", total)
        self.host.progress(*numbers, self.mask(str(message)))

    def map(self, level: str, items: Iterable[Any]) -> int:
        """Have the executor's method `level` called for each item, on any worker. Returns their number."""
        return self.host.map(level, items)

    def progressing(self, message: str = "") -> None:
        """State that the run is in progress, withdrawing any verdict given so far."""
        self.verdict = None
        if message:
            self.note(message)

    def succeeded(self, output: Any = None) -> None:
        self.verdict = Outcome(Status.SUCCEEDED, output)

    def errored(self, error: BaseException | str = "the executor reported an error", output: Any = None) -> None:
        self.verdict = Outcome.of_error(error, output)

    def concluded(self, returned: Any) -> Outcome:
        """The outcome of a method that has returned: a success, unless it gave another verdict on the way."""
        verdict = self.verdict or Outcome(Status.SUCCEEDED)
        return verdict if returned is None else replace(verdict, output=returned)


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"run.progress(done, total, message) takes a number as {name}, not {value!r}") from None
