"""The policies that bound how much of a job runs: `concurrency`, `rate` and `locks`."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    WithJsonSchema,
    field_validator,
    model_serializer,
)

from steadybeat.executors.jobs.fields import Name, Names, Section
from steadybeat.schedules import format_duration, parse_duration

MAX_PLACES = 1_000_000
SHORTEST_PERIOD = timedelta(milliseconds=100)
LONGEST_PERIOD = timedelta(days=366)


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


Size = Annotated[int, Field(ge=1, le=MAX_PLACES), BeforeValidator(_not_a_switch)]


class Limit(Section):
    """Written as a mapping, or as the limit alone if it counts the whole job."""

    limit: Any
    per: Name | None = None
    """The setting for each of whose values the limit counts separately."""

    @model_serializer(mode="wrap")
    def _short_form(self, serialize: SerializerFunctionWrapHandler) -> Any:
        return serialize(self) if self.per else self.limit

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        mapping = handler.resolve_ref_schema(handler(schema))
        return {"anyOf": [mapping["properties"]["limit"], dict(mapping)]} if "properties" in mapping else mapping


class Concurrency(Limit):
    limit: Size


class Rate(Limit):
    limit: str
    """Such as `100/m` or `5/10s`."""

    @field_validator("limit", mode="before")
    @classmethod
    def _canonical(cls, value: Any) -> str:
        starts, period = _read_rate(value)
        text = format_duration(period)
        return f"{starts}/{text[1] if text in ('1s', '1m', '1h', '1d') else text}"

    @cached_property
    def starts(self) -> int:
        return _read_rate(self.limit)[0]

    @cached_property
    def period(self) -> timedelta:
        return _read_rate(self.limit)[1]


def _read_rate(value: Any) -> tuple[int, timedelta]:
    count, _, unit = (piece.strip() for piece in str(value).partition("/"))
    try:
        starts = int(count)
        period = parse_duration(unit if unit[0].isdigit() else f"1{unit}")
    except (ValueError, IndexError):
        raise ValueError('must be a number of starts and a period, such as "50/s", "100/m" or "5/10m"') from None
    if not 1 <= starts <= MAX_PLACES:
        raise ValueError(f"must allow from 1 to {MAX_PLACES:,} starts")
    if not SHORTEST_PERIOD <= period <= LONGEST_PERIOD:
        raise ValueError(f"the period must be from {format_duration(SHORTEST_PERIOD)} to {LONGEST_PERIOD.days} days")
    return starts, period


_SIZE: TypeAdapter[int] = TypeAdapter(Size)
_NAMES: TypeAdapter[tuple[str, ...]] = TypeAdapter(Names, config=Section.model_config)
_SIZES: TypeAdapter[dict[str, int]] = TypeAdapter(dict[Name, Size], config=Section.model_config)


def read_concurrency(value: Any) -> Any:
    return value if isinstance(value, Mapping | Concurrency | None) else {"limit": _SIZE.validate_python(value)}


def read_rate(value: Any) -> Any:
    return value if isinstance(value, Mapping | Rate | None) else {"limit": Rate._canonical(value)}


def _read_locks(value: Any) -> tuple[str, ...] | dict[str, int]:
    """A list may mix names and mappings. Locks that all have one place become a list of names."""
    if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        mappings = (item if isinstance(item, Mapping) else {str(item): 1} for item in value)
        value = {name: size for mapping in mappings for name, size in mapping.items()}
    if not isinstance(value, Mapping):
        return _NAMES.validate_python(value)
    sizes = _SIZES.validate_python(value)
    return sizes if any(size > 1 for size in sizes.values()) else tuple(sizes)


_TEXT = {"type": "string"}
_MAPPING = {"type": "object", "additionalProperties": {"type": "integer"}}
_LIST = {"type": "array", "items": {"anyOf": [_TEXT, _MAPPING]}}
Locks = Annotated[
    tuple[str, ...] | dict[str, int],
    BeforeValidator(_read_locks),
    WithJsonSchema({"anyOf": [_TEXT, _LIST, _MAPPING, {"type": "null"}]}),
]
