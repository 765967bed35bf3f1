"""Writes jobs as YAML that reads back the same, without their secrets."""

import re
from typing import Any

import yaml

from steadybeat.executors.job import JobSpec, settings_model
from steadybeat.executors.job_file_types import Shape, shape_of, untyped_value
from steadybeat.executors.registry import registry
from steadybeat.executors.secrets import REFERENCE

WITHHELD = "(not exported)"
"""Stands for a secret in an export. In a file that is applied, it keeps the stored value."""

# A word may lead, as in "Bearer ${secret:TOKEN}". Any other text beside a reference could be a secret itself.
_ONLY_REFERENCES = re.compile(rf"([A-Za-z]+ )?({REFERENCE.pattern}\W?)+")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if untyped_value(text) == text else "'"
        if "\n" in text:
            # After a block that ends in blank lines, the emitter would end the whole document.
            style = "|" if text.strip() and text.removesuffix("\n") == text.rstrip() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def knows_secrets_of(executor: str) -> bool:
    """Only a loaded executor can tell which of its settings are secret."""
    return bool(registry.find(executor) or settings_model(executor))


def job_as_yaml(spec: JobSpec) -> str:
    """One item of the `jobs` list."""
    data = spec.as_data()
    if "settings" in data:
        shape = shape_of(settings_model(spec.executor))
        data["settings"] = _without_secrets(data["settings"], shape, not knows_secrets_of(spec.executor))
    return yaml.dump([data], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)


def withheld_fields(settings: Any, path: str = "settings") -> list[str]:
    if isinstance(settings, dict | list):
        steps = settings.items() if isinstance(settings, dict) else enumerate(settings)
        return [found for step, item in steps for found in withheld_fields(item, f"{path}.{step}")]
    return [path] if settings == WITHHELD else []


def with_stored_secrets(settings: Any, stored: Any) -> Any:
    """The settings with each withheld value taken from the same place in the stored ones, if it is there."""
    if isinstance(settings, dict) and isinstance(stored, dict):
        return {key: with_stored_secrets(item, stored.get(key)) for key, item in settings.items()}
    # Once a list has grown or shrunk, a secret could end up in another item than its own.
    if isinstance(settings, list) and isinstance(stored, list) and len(settings) == len(stored):
        return list(map(with_stored_secrets, settings, stored))
    return stored if settings == WITHHELD and stored is not None else settings


def _without_secrets(value: Any, shape: Shape, is_secret: bool) -> Any:
    is_secret = is_secret or shape.is_secret or shape.is_unknown
    if isinstance(value, dict):
        return {key: _without_secrets(item, shape.child(key), is_secret) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, shape.child(index), is_secret) for index, item in enumerate(value)]
    is_harmless = value is None or (isinstance(value, str) and _ONLY_REFERENCES.fullmatch(value))
    return WITHHELD if is_secret and not is_harmless else value
