"""A form for an executor's settings, from the JSON schema of its model."""

import re
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.utils.text import capfirst
from django.utils.translation import gettext as _
from pydantic import PydanticUserError

from steadybeat.console.editing.fields import Field, yes_or_no
from steadybeat.console.ui import wording
from steadybeat.executors.jobs.redaction import holds_secret
from steadybeat.executors.jobs.schema import Schema, Shape, shape_of
from steadybeat.executors.jobs.validation import plain_lists
from steadybeat.executors.settings_models import settings_model
from steadybeat.schedules import format_duration

_ACRONYMS = re.compile(r"\b(api|url|id|http|sql|json|tls)\b", re.IGNORECASE)
_SCALARS = ("string", "integer", "number")


def settings_fields(executor: str, stored_keys: Collection[str], *, as_one: bool = False) -> list[Field]:
    """A field for each setting, or one YAML editor if fields cannot cover every allowed or stored key."""
    model = settings_model(executor)
    try:
        schema = model.model_json_schema() if model else {}
    except PydanticUserError:
        schema = {}
    shape = shape_of(model)
    properties = schema.get("properties")
    if as_one or properties is None or schema.get("additionalProperties") or set(stored_keys) - set(properties):
        hint = _("As YAML or JSON.")
        return [Field(("settings",), _("Settings"), hint, "key: value", "data", is_wide=True, shape=shape)]
    infos = model.model_fields if model else {}
    defaults = {info.alias or name: info.default for name, info in infos.items()}
    fields = []
    for key, described in properties.items():
        default = defaults.get(key)
        # The schema gives this default in ISO form, such as PT30S.
        if isinstance(default, timedelta) and default >= timedelta():
            described["default"] = format_duration(default)
        field = _field(key, described, schema, shape.child(key), is_required=key in schema.get("required", ()))
        if field.kind == "text" and isinstance(default, str) and not _single_type(described, schema).get("minLength"):
            field = replace(field, default=field.placeholder, placeholder="")  # A secret default has no placeholder.
        fields.append(field)
    return fields


def _field(key: str, described: Schema, schema: Schema, shape: Shape, *, is_required: bool) -> Field:
    title = described.get("title", "")
    words = key.replace("_", " ")
    # Pydantic generates a title in Title Case for a field that has none.
    label = (
        _ACRONYMS.sub(lambda word: word[0].upper(), str(capfirst(words)))
        if title.lower() in ("", words.lower())
        else title
    )
    about = wording.sentence(described["description"]) if described.get("description") else ""
    hint = f"{about} {_('Required.')}".strip() if is_required else about
    field = Field(("settings", key), label, hint, shape=shape)
    default = described.get("default")
    single = _single_type(described, schema)
    if single.get("type") == "string" and holds_secret(key, "any text", shape):
        return replace(field, kind="secret", hint=f"{hint} {_('It is never shown again.')}".strip())
    if single.get("type") == "boolean":
        return replace(field, kind="choice", choices=yes_or_no(default if isinstance(default, bool) else None))
    if "enum" in single and single.get("type") in _SCALARS:
        unset = "" if default is None else _("Default (%s)") % default
        return replace(
            field, kind="choice", choices=(("", unset), *((field.text_of(each),) * 2 for each in single["enum"]))
        )
    if single.get("type") not in _SCALARS:
        field = replace(field, kind="data", is_wide=True, hint=f"{hint} {_how_to_write(shape, default)}".strip())
    elif single["type"] == "string" and not single.keys() & {"format", "pattern"}:
        field = replace(field, kind="text")
    return field if holds_secret(key, default, shape) else replace(field, placeholder=field.text_of(default))


def _how_to_write(shape: Shape, default: Any) -> str:
    if not (shape.is_list and plain_lists.takes_words(shape)):
        return _("As YAML or JSON.")
    how = _("Separated by commas, one on each line, or as YAML or JSON.")
    return f"{how} {_('For none, write [].')}" if default else how


def _single_type(described: Schema, schema: Schema) -> dict[str, Any]:
    """The one type that a setting may have besides null. Empty if it has several."""
    choices = [choice for choice in described.get("anyOf", [described]) if choice.get("type") != "null"]
    if len(choices) != 1:
        return {}
    found: dict[str, Any] = schema.get("$defs", {}).get(choices[0].get("$ref", "").rpartition("/")[2], choices[0])
    return found
