"""Lets a plain `timedelta` in an executor's settings take the durations that policies take, such as `30s`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import ValidationError

from steadybeat.schedules import ScheduleError, parse_duration

T = TypeVar("T")


def validated(validate: Callable[..., T], settings: Any, **options: Any) -> T:
    """Raises pydantic's ValidationError. Its errors tell where a duration belongs, however the model nests it."""
    try:
        return validate(settings, **options)
    except ValidationError as error:
        read = settings
        for detail in error.errors():
            if detail["type"] == "time_delta_parsing":
                with suppress(ScheduleError):
                    read = _parsed_at(read, detail["loc"], detail["input"])
        if read == settings:
            raise
    return validate(read, **options)


def _parsed_at(value: Any, location: Sequence[int | str], text: Any) -> Any:
    """A copy of the value. The location also has steps that are not in it, which name the choices of a union."""
    if isinstance(value, str):
        return parse_duration(value) if value == text else value
    for at, step in enumerate(location, 1):
        if isinstance(value, Mapping) and step in value:
            return {**value, step: _parsed_at(value[step], location[at:], text)}
        if isinstance(value, list) and isinstance(step, int) and step < len(value):
            return [*value[:step], _parsed_at(value[step], location[at:], text), *value[step + 1 :]]
    return value
