"""Pydantic reports a union once for each of its choices, under that choice's name in Python. This undoes that."""

import re
from collections.abc import Iterable, Iterator

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from steadybeat.executors.jobs.schema import Shape, shape_of
from steadybeat.executors.jobs.wording.messages import KINDS, message_of

_Path = tuple[int | str, ...]
_CHOICE = re.compile(r".*\[.*\]|constrained-\w+|[A-Z]\w*|str|int|float|bool|decimal|date|time|datetime|timedelta|url")


def one_for_each(
    model: type[BaseModel], errors: Iterable[ErrorDetails]
) -> Iterator[tuple[list[int | str], ErrorDetails]]:
    """The errors in plain words, each with its path in the data."""
    by_path: dict[_Path, list[ErrorDetails]] = {}
    for error in errors:
        location = error["loc"]
        ends_in_key = error["type"] in ("extra_forbidden", "missing")
        path = (*_path_in_data(model, location[:-1]), *location[-1:]) if ends_in_key else _path_in_data(model, location)
        by_path.setdefault(path, []).append(error)
    outer = {path[:length] for path in by_path for length in range(len(path))}
    for path, found in by_path.items():
        # If the value is of the kind that one choice takes, that it is not of the others' kinds is no help.
        if specific := [error for error in found if not _is_of_other_kind(error)]:
            worded = {message_of(error): error for error in specific}
            yield from ((list(path), error | {"msg": message}) for message, error in worded.items())
        elif len(found) == 1 and found[0]["loc"] == path:
            yield list(path), found[0] | {"msg": message_of(found[0])}
        elif path not in outer:
            kinds = dict.fromkeys(message_of(error).removeprefix("must be ") for error in found)
            yield list(path), found[0] | {"type": "union", "msg": f"must be {', or '.join(kinds)}"}


def _is_of_other_kind(error: ErrorDetails) -> bool:
    return error["type"] in KINDS or error["type"] in ("enum", "literal_error")


def _names_a_choice(step: str, union: Shape) -> bool:
    return not union.declares(step) and bool(_CHOICE.fullmatch(step) or union.child(step).is_unknown)


def _path_in_data(model: type[BaseModel], location: _Path) -> _Path:
    shape = shape_of(model)
    path: list[int | str] = []
    may_be_choice = False
    for step in location:
        if may_be_choice and isinstance(step, str) and _names_a_choice(step, shape):
            may_be_choice = False
        elif step != "[key]":
            path.append(step)
            shape = shape.child(step)
            may_be_choice = shape.is_union
    return tuple(path)
