"""What `Runner` needs from the place where a run executes."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from steadybeat.executors.context import Level
from steadybeat.executors.outcome import Outcome
from steadybeat.executors.runtime.exits import StoppedIterationError, call_user_code
from steadybeat.executors.runtime.part_buffer import PartBuffer
from steadybeat.executors.runtime.parts import MapError


class RunnerHost:
    """By default nothing stops a run, as in the testing kit. A worker's `ActiveRun` adds timeouts and cancellation."""

    part_buffer: PartBuffer | None = None
    """Where `run.map` puts its items. `Runner` sets this only while a body executes."""

    @property
    def is_step(self) -> bool:
        """Whether the run is a step of a workflow."""
        return False

    def map(self, level: Level, items: Iterable[Any]) -> int:
        if (buffer := self.part_buffer) is None:
            raise MapError("run.map works in an executor's body and its parts, not in reduce or a callback")
        return buffer.add(level, items)

    async def call(self, function: Callable[[], Any], *, is_quick: bool = False) -> Any:
        """Call user code, and await what it returns. `is_quick` says that the call itself is brief and repeatable."""
        try:
            return call_user_code(function)
        except StopIteration as error:
            raise StoppedIterationError(error) from None

    def interruptible(self) -> AbstractContextManager[object]:
        """Wraps each call of user code. The host may raise `Interrupted` only inside this block."""
        return nullcontext()

    def final_outcome(self, outcome: Outcome) -> Outcome:
        """The outcome to record, given what the user code returned or raised."""
        return outcome

    def takes_over_parts(self) -> bool:
        """Whether the run goes on with the parts of an earlier attempt, and so leaves out its body."""
        return False

    def is_being_terminated(self) -> bool:
        """Whether the process is about to exit, and so must call no more user code."""
        return False
