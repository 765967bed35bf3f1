"""Validation errors in a job's definition, with messages written for the job's author."""

import dataclasses
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from steadybeat.executors.text import suggestion

_NAMES_LISTED = 10
_NAMES_QUOTED = 5


@dataclass(frozen=True)
class Problem:
    job: str
    field: str
    """A dotted path, such as `retry.delay`. Empty if the problem concerns the whole job."""
    message: str
    """Starts with the field's path, if there is one."""
    is_missing: bool = dataclasses.field(default=False, kw_only=True)
    """The field is required, and was left out."""

    def __str__(self) -> str:
        return f'job "{self.job}": {self.message}' if self.job else self.message


class InvalidJobError(ValueError):
    """A job's definition or a run's settings are invalid. It is a ValueError, with a line for each problem."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


def field_problem(job: str, field: str, message: object, value: Any = None) -> Problem:
    shown = f' "{str(value)[:80]}"' if isinstance(value, str | int | float) else ""
    return Problem(job, field, f"{field}{shown}: {message}")


def problems_from(
    job: str, model: type[BaseModel], errors: Iterable[ErrorDetails], under: str = ""
) -> Iterator[Problem]:
    """Convert pydantic's errors to problems. Values under `settings` may be secret, so they are never quoted."""
    for error in errors:
        path = error["loc"]
        field = ".".join(map(str, [under, *path] if under else path))
        if error["type"] == "extra_forbidden":
            yield Problem(job, field, f'unknown key "{field}"{key_hint(model, path)}')
        elif error["type"] == "missing":
            yield Problem(job, field, f"{field} is required", is_missing=True)
        elif error["type"] == "model_type":
            keys = ", ".join(_keys_at(model, path))
            yield field_problem(job, field, f"must be a mapping with keys from: {keys}")
        else:
            message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
            secret = field.startswith("settings")
            yield field_problem(job, field, message, None if secret else error["input"])


def key_hint(model: type[BaseModel], path: Sequence[int | str]) -> str:
    """A suffix for a message about an unknown key: the closest valid key, or else a list of the valid keys."""
    return name_hint(str(path[-1]), _keys_at(model, path[:-1]), "keys")


def name_hint(unknown: str, known: Sequence[str], plural: str) -> str:
    choices = f"; the {plural} are: {', '.join(known)}" if 0 < len(known) <= _NAMES_LISTED else ""
    return suggestion(unknown, known) or choices


def some_names(names: Sequence[str]) -> str:
    """The first few names in quotes, followed by the number of remaining ones."""
    more = f" and {len(names) - _NAMES_QUOTED:,} more" if len(names) > _NAMES_QUOTED else ""
    return ", ".join(f'"{name}"' for name in names[:_NAMES_QUOTED]) + more


def _keys_at(model: Any, path: Sequence[int | str]) -> list[str]:
    for step in path:
        if field := getattr(model, "model_fields", {}).get(step):
            model = _model_in(field.annotation)
    return [field.alias or name for name, field in getattr(model, "model_fields", {}).items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
