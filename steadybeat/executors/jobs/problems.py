"""Validation errors in a job's definition, with messages written for the job's author."""

import dataclasses
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import ErrorDetails

from steadybeat.executors.jobs.schema import shape_of
from steadybeat.executors.jobs.wording import error_paths
from steadybeat.executors.text import suggestion

_NAMES_LISTED = 10
_NAMES_QUOTED = 5
_SYNONYMS = dict.fromkeys(("depends_on", "needs", "requires", "upstream", "dependencies"), "after")
_SYNONYMS |= {"owner": "team", "group": "team", "label": "tags", "labels": "tags"}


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


def paths_to(field: str) -> list[str]:
    """Such as `a`, `a.b` and `a.b.c`."""
    return list(accumulate(field.split("."), "{}.{}".format))


def in_step(step: str, problem: Problem) -> Problem:
    """The problem of a step that was checked as a job, with its path in the workflow."""
    path = f"steps.{step}.{problem.field}"
    names_field = problem.message.startswith((problem.field, f'unknown key "{problem.field}"'))
    message = problem.message.replace(problem.field, path, 1) if names_field else f"{path}: {problem.message}"
    return dataclasses.replace(problem, field=path, message=message)


def problems_from(
    job: str, model: type[BaseModel], errors: Iterable[ErrorDetails], under: str = ""
) -> Iterator[Problem]:
    """Convert pydantic's errors to problems. Values under `settings` may be secret, so they are never quoted."""
    for path, error in error_paths.one_for_each(model, errors):
        field = ".".join(map(str, [under, *path] if under else path))
        if error["type"] == "extra_forbidden" and not under and path[::2] in (["steps", "team"], ["steps", "tags"]):
            yield field_problem(job, field, f"a step has the {path[2]} of its workflow; set this on the job")
        elif error["type"] == "extra_forbidden":
            yield Problem(job, field, f'unknown key "{field}"{key_hint(model, path)}')
        elif error["type"] == "missing":
            yield Problem(job, field, f"{field} is required", is_missing=True)
        elif error["type"] == "model_type" and (keys := ", ".join(_keys_at(model, path))):
            yield field_problem(job, field, f"must be a mapping with keys from: {keys}")
        else:
            message = error["msg"]
            if error["type"] == "string_pattern_mismatch":
                message += _about_form(model, path)
            if under and error["loc"][-1:] == ("[key]",):
                message = f"this key is not valid: {message}"
            secret = under == "settings" or "settings" in path
            yield field_problem(job, field, message, None if secret else error["input"])


def key_hint(model: type[BaseModel], path: Sequence[int | str]) -> str:
    """A suffix for a message about an unknown key: the closest valid key, or else a list of the valid keys."""
    keys = _keys_at(model, path[:-1])
    synonym = _SYNONYMS.get(str(path[-1]), "")
    return name_hint(synonym if synonym in keys else str(path[-1]), keys, "keys")


def name_hint(unknown: str, known: Sequence[str], plural: str) -> str:
    choices = f"; the {plural} are: {', '.join(known)}" if 0 < len(known) <= _NAMES_LISTED else ""
    return suggestion(unknown, known) or choices


def some_names(names: Sequence[str]) -> str:
    """The first few names in quotes, followed by the number of remaining ones."""
    more = f" and {len(names) - _NAMES_QUOTED:,} more" if len(names) > _NAMES_QUOTED else ""
    return ", ".join(f'"{name}"' for name in names[:_NAMES_QUOTED]) + more


def _about_form(model: Any, path: Sequence[int | str]) -> str:
    """What the author says of the value or of its field. Its pattern would mean nothing to most readers."""
    field = None
    shape = shape_of(model)
    for step in path:
        shape = shape.child(step)
        fields = {each.alias or name: each for name, each in getattr(model, "model_fields", {}).items()}
        if step in fields:
            field = fields[step]
            model = _model_in(field.annotation)
    if examples := shape.said("examples") or (field and field.examples):
        return f", such as {examples[0]}"
    if description := shape.said("description") or (field and field.description):
        return f" ({description.rstrip('.')})"
    return ""


def _keys_at(model: Any, path: Sequence[int | str]) -> list[str]:
    remaining = iter(path)
    for step in remaining:
        if field := getattr(model, "model_fields", {}).get(step):
            model = _model_in(field.annotation)
            if typing.get_origin(field.annotation) is dict:
                next(remaining, None)  # A key of the user's choice, which may happen to be a field's name.
    fields = getattr(model, "model_fields", {})
    return [field.alias or name for name, field in fields.items() if not _is_internal(field)]


def _is_internal(field: Any) -> bool:
    return any(type(each) is SkipJsonSchema for each in field.metadata)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
