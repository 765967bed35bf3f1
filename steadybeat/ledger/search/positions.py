"""The order in which a search reads runs, and how far in it one has come."""

import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Generic, NamedTuple, Self, TypeVar

from steadybeat.ledger.models import Stage
from steadybeat.ledger.paging import InvalidKeyError
from steadybeat.ledger.queries import ADMITTED

T = TypeVar("T")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Group(NamedTuple):
    stages: tuple[Stage, ...]
    column: str
    """The time by which its runs are read, latest first."""


ENDED = Group((Stage.DONE,), "due_at")
GROUPS = (Group((Stage.DELAYED,), "due_at"), Group((Stage.PENDING,), "due_at"), Group(ADMITTED, "created_at"), ENDED)
"""In the order of a run's life, so that a run which moves on during a search is not missed."""


class Position(NamedTuple):
    """All earlier groups have been read, and this one down to the time: all of it, or else down to the run."""

    group: Group = GROUPS[0]
    time: datetime | None = None
    run_id: uuid.UUID | None = None

    def __str__(self) -> str:
        time = "" if self.time is None else (self.time - _EPOCH) // _MICROSECOND
        return f"{GROUPS.index(self.group)}.{time}.{self.run_id.hex if self.run_id else ''}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"([0-3])\.(-?[0-9]{1,18})?\.([0-9a-f]{32})?", text)):
            raise InvalidKeyError(text)
        group, time, run_id = match.groups()
        try:
            instant = _EPOCH + int(time) * _MICROSECOND if time else None
        except OverflowError:
            raise InvalidKeyError(text) from None
        return cls(GROUPS[int(group)], instant, uuid.UUID(run_id) if run_id else None)


@dataclass(frozen=True)
class Found(Generic[T]):
    items: list[T]
    rest: Position | None
    """Where to go on. None if all has been searched."""
    timed_out: bool = False

    @property
    def searched_to(self) -> datetime | None:
        """If time ran out: every run that ended after this has been searched. None if it got to no such run."""
        return self.rest.time if self.timed_out and self.rest and self.rest.group == ENDED else None
