"""Converts each unquoted YAML scalar to the type that its field expects, according to the model's JSON schema."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel, Secret, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from steadybeat.executors.jobs.fields import listed
from steadybeat.executors.jobs.yaml_parser import Bare

Schema = dict[str, Any]

NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BOOLEANS = {spell(str(flag)): flag for flag in (True, False) for spell in (str.lower, str.title, str.upper)}
_SWITCHES = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})|0o[0-7]{1,30}|0x[0-9a-fA-F]{1,16}")
_FRACTION = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_PADDED_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_SECRET_SERIALIZER = dict(TypeAdapter(Secret[str]).core_schema)["serialization"]["function"]


def untyped_value(word: str) -> Any:
    """Convert a scalar as YAML 1.2 does, except that `007` and values that JSON cannot hold stay text."""
    if word in NULLS:
        return None
    if word in _BOOLEANS:
        return _BOOLEANS[word]
    if _INTEGER.fullmatch(word):
        return int(word, 0)
    if _FRACTION.fullmatch(word) and not word.lstrip("+-").isdigit() and math.isfinite(number := float(word)):
        return number
    return str(word)


def long_form(key: str, value: Any) -> dict[str, Any]:
    """A policy's value as a mapping, also if it is written in short, as `rate: 5/s` and `locks: [bank]` are."""
    if isinstance(value, dict):
        return value
    if value and key == "locks":
        return dict.fromkeys(listed(value), 1)
    return {"limit": value} if value and key in ("concurrency", "rate") else {}


class Shape:
    """The values that a model allows at one path."""

    def __init__(self, schemas: Iterable[Any], definitions: Schema) -> None:
        self._definitions = definitions
        self._choices = list(self._flattened(schemas))
        self._types = {name for choice in self._choices for name in _types_of(choice)}
        self._keys = {key for choice in self._choices for key in choice.get("properties", ())}
        self._positions = max((len(choice.get("prefixItems", ())) for choice in self._choices), default=0)
        self._children: dict[str | int | None, Shape] = {}
        self.is_union = sum(choice.get("type") != "null" for choice in self._choices) > 1
        self.is_secret = any(choice.get("writeOnly") for choice in self._choices)
        self.is_unknown = not self._choices
        """True if the model has no field at this path."""
        self.is_free_form = any(map(_is_free_form, self._choices))
        """True if arbitrary text is allowed here, either directly or inside a plain list or dict."""

    def child(self, step: str | int) -> "Shape":
        place = min(step, self._positions) if isinstance(step, int) else step if step in self._keys else None
        if place not in self._children:
            schemas = (schema for choice in self._choices for schema in _schemas_at(choice, place))
            self._children[place] = Shape(schemas, self._definitions)
        return self._children[place]

    def said(self, keyword: str) -> Any:
        """What the schema says under a keyword such as `examples`, or None."""
        return next((choice[keyword] for choice in self._choices if choice.get(keyword)), None)

    def declares(self, key: str) -> bool:
        return key in self._keys

    def allows(self, json_type: str) -> bool:
        return json_type in self._types or not self._types

    @property
    def is_list(self) -> bool:
        return self._types - {"null"} == {"array"}

    def typed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.child(key).typed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.child(index).typed(item) for index, item in enumerate(value)]
        return self._typed_word(str(value)) if isinstance(value, Bare) else value

    def _typed_word(self, word: str) -> Any:
        types = self._types
        if word in NULLS and "null" in types:
            return None
        if "string" in types:
            # If both text and numbers are allowed, convert only when that loses nothing, so `1.10` stays text.
            other = untyped_value(word) if len(types) > 1 else word
            fits = _JSON_TYPES[type(other)] in types or (type(other) is int and "number" in types)
            return other if fits and str(other).lower() == word.lower() else word
        if "boolean" in types and word.lower() in _SWITCHES:
            return _SWITCHES[word.lower()]
        if types & {"integer", "number"} and _PADDED_INTEGER.fullmatch(word):
            return int(word)
        if self.is_list and word not in NULLS and "string" in self.child(0)._types:
            return word  # Some list fields also accept a single item.
        return untyped_value(word)

    def _flattened(self, schemas: Iterable[Any]) -> Iterator[Schema]:
        pending = list(schemas)
        followed = set()
        while pending:
            schema = pending.pop()
            if not isinstance(schema, dict):
                pending += [{}] if schema else []
                continue
            choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
            if (reference := schema.get("$ref")) and reference not in followed:
                followed.add(reference)
                choices.append(self._definitions.get(reference.rpartition("/")[2], {}))
            pending += choices
            if schema.get("writeOnly") or not (choices or reference):
                yield schema


class _LenientSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def json_or_python_schema(self, schema: Any) -> Schema:
        described = super().json_or_python_schema(schema)
        # Pydantic marks SecretStr as writeOnly, but not Secret[...], which can be recognized only by its serializer.
        serializer = schema.get("serialization", {}).get("function")
        return described | {"writeOnly": True} if serializer is _SECRET_SERIALIZER else described


def schema_of(model: type[BaseModel]) -> Schema:
    """The model's JSON schema. A type that JSON Schema cannot describe accepts any value."""
    return model.model_json_schema(schema_generator=_LenientSchema)


@cache
def shape_of(model: type[BaseModel] | None) -> Shape:
    schema = schema_of(model) if model else {}
    return Shape([schema], schema.get("$defs", {}))


def _types_of(schema: Schema) -> list[str]:
    if "enum" in schema:
        return [_JSON_TYPES.get(type(member), "object") for member in schema["enum"]]
    if schema.get("format") == "duration":
        return ["string", "number"]
    given = schema.get("type", [])
    return [given] if isinstance(given, str) else given


def _is_free_form(schema: Schema) -> bool:
    is_fixed = schema.keys() & {"enum", "const", "properties"}
    return not is_fixed and schema.get("type", "any") in ("any", "string", "object", "array")


def _schemas_at(schema: Schema, place: str | int | None) -> list[Any]:
    if schema.get("type", "any") not in ("any", "array" if isinstance(place, int) else "object"):
        return []
    if isinstance(place, int):
        return schema.get("prefixItems", [])[place : place + 1] or [schema.get("items", True)]
    if place in schema.get("properties", ()):
        return [schema["properties"][place]]
    by_pattern = list(schema.get("patternProperties", {}).values())
    return by_pattern or [schema.get("additionalProperties", "properties" not in schema)]
