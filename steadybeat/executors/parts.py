"""What `run.map` accepts, and what `reduce` receives."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from steadybeat.executors.contract import Executor, class_path
from steadybeat.executors.outcome import Outcome, Status, storable_value

ITEM_LIMIT = 64 * 1024
PART_LIMIT = 1_000_000
DEPTH_LIMIT = 10
TOO_MANY_PARTS = f"a run has at most {PART_LIMIT:,} parts; map pages of items, or leave some for the next run"
_NOT_LEVELS = ("execute", "do_execute", "reduce")


class MapError(ValueError):
    pass


@dataclass(frozen=True)
class PartResult:
    level: str
    status: Status
    output: Any
    error: str | None
    item: Any = None
    worker: str = ""


def encoded_items(
    executor: type[Executor], level: str, items: Iterable[Any], *, depth: int, room: int
) -> Iterator[str]:
    """Each item as one line of JSON. Raises MapError for whatever a worker could not take up."""
    if level in _NOT_LEVELS or len(level) > 100 or not callable(getattr(executor, level, None)):
        raise MapError(
            f'cannot map "{level}": {class_path(executor)} needs a method {level}(self, run, item) of its own'
        )
    if depth > DEPTH_LIMIT:
        raise MapError(f'cannot map "{level}": parts nest at most {DEPTH_LIMIT} levels deep')
    if isinstance(items, str | bytes):
        raise MapError(f'cannot map "{level}" over one string; put it in a list')
    for position, item in enumerate(items):
        if position >= room:
            raise MapError(TOO_MANY_PARTS)
        yield _encoded(item, f'item {position} of "{level}"')


def gathered(reduced: Outcome, levels: Sequence[dict[str, Any]], first_error: str) -> Outcome:
    """The outcome of a whole run, which fails if its reduce step or any part did."""
    failed = sum(level["failed"] for level in levels)
    if reduced.status is not Status.SUCCEEDED or not failed:
        return reduced
    reason = f"{failed:,} of {sum(level['total'] for level in levels):,} parts failed"
    return Outcome(Status.FAILED, reduced.output, reason, f"{reason}. {first_error}")


def _encoded(item: Any, what: str) -> str:
    try:
        plain = to_jsonable_python(item)
        text = json.dumps(plain, ensure_ascii=False, allow_nan=False)
        size = len(text.encode())
    except (PydanticSerializationError, ValueError) as error:
        raise MapError(f"{what} is not JSON data: {error}") from None
    if size > ITEM_LIMIT:
        raise MapError(f"{what} has {size:,} bytes, over the limit of 64 KB; map keys rather than whole records")
    if "\\u0000" in text and storable_value(plain) != plain:
        raise MapError(f"{what} holds a NUL character, which databases cannot store")
    return text
