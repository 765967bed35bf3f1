"""The base model and the field types that the job model uses."""

from datetime import time, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer, WithJsonSchema

from steadybeat.executors.labels import LABEL_LIMIT as LABEL_LIMIT
from steadybeat.executors.labels import parse_label as parse_label
from steadybeat.executors.names import is_readable
from steadybeat.schedules import format_duration, parse_duration, parse_time_of_day

NAME_LIMIT = 200
TAG_LIMIT = 50


class Section(BaseModel):
    """Base of the models in a job's definition. They are immutable and reject unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def listed(value: Any) -> Any:
    """Accept a single value, or comma-separated text, where a list is expected."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list | tuple | set | frozenset) else [value]


def without_default(schema: dict[str, Any]) -> None:
    """For a field whose default is internal, so that the JSON schema does not offer it."""
    schema.pop("default", None)


def _positive(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("must be longer than zero; leave it out to do without")
    return duration


def _name(text: str) -> str:
    text = text.strip()
    if not 0 < len(text) <= NAME_LIMIT:
        raise ValueError(f"must have 1 to {NAME_LIMIT} characters")
    if not is_readable(text):
        raise ValueError("must not hold line breaks, tabs or invisible characters")
    return text


def _one_team(value: Any) -> Any:
    if isinstance(value, list | tuple):
        raise ValueError("must be one name, since a job has at most one team; for further labels, use tags")
    return value


def _tag_set(tags: tuple[str, ...]) -> tuple[str, ...]:
    if len(unique := set(tags)) > TAG_LIMIT:
        raise ValueError(f"must be at most {TAG_LIMIT}")
    return tuple(sorted(unique))


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["30s", "10m"]}),
]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
TimeOfDay = Annotated[
    time,
    BeforeValidator(parse_time_of_day),
    PlainSerializer(lambda at: at.isoformat("seconds" if at.second else "minutes"), when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["06:00"]}),
]
Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(listed)]
Team = Annotated[str, BeforeValidator(_one_team), AfterValidator(lambda text: text.strip() and parse_label(text))]
"""Empty for no team."""
Tags = Annotated[
    tuple[Annotated[str, AfterValidator(parse_label)], ...], BeforeValidator(listed), AfterValidator(_tag_set)
]
