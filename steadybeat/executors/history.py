"""What a run may know of earlier runs. The ledger has it or, in the testing kit, the test gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from steadybeat.executors.text import suggestion


class Saved(NamedTuple):
    """The result of a checkpoint."""

    value: Any
    was_awaited: bool = False


class History(Protocol):
    """Its methods may block, and nothing is read before one is called."""

    def last_success_at(self) -> datetime | None: ...

    def output_names(self) -> list[str]: ...

    def outputs(self, names: Sequence[str]) -> dict[str, Any]:
        """For each name its output, or else the exception that asking for it raises."""

    def find_checkpoint(self, key: str, name: str) -> Saved | None:
        """None means that the caller may make the result now."""

    def save_checkpoint(self, key: str, name: str, result: Saved) -> Saved:
        """Returns what is stored, which differs if another attempt was first."""

    def check_can_save(self) -> None:
        """Call on the body's own thread."""


@dataclass
class GivenHistory:
    last_success: datetime | None = None
    given_outputs: Mapping[str, Any] = field(default_factory=dict)
    checkpoints: dict[tuple[str, str], Saved] = field(default_factory=dict)

    def last_success_at(self) -> datetime | None:
        return self.last_success

    def output_names(self) -> list[str]:
        return list(self.given_outputs)

    def outputs(self, names: Sequence[str]) -> dict[str, Any]:
        given = self.given_outputs
        return {
            name: given[name]
            if name in given
            else KeyError(f'the test gave no output "{name}"{suggestion(name, given)}')
            for name in names
        }

    def find_checkpoint(self, key: str, name: str) -> Saved | None:
        return self.checkpoints.get((key, name))

    def save_checkpoint(self, key: str, name: str, result: Saved) -> Saved:
        return self.checkpoints.setdefault((key, name), result)

    def check_can_save(self) -> None:
        pass
