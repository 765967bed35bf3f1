"""Masks the positional arguments of plain Celery tasks. They have no names by which a secret could be recognised."""

from collections.abc import Mapping
from typing import Any

from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.executors.secrets import MASK


def hidden(executor: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A job's settings or a run's parameters, for display."""
    is_task = executor.startswith(CELERY_PREFIX)
    return {name: _masked(value, name) if is_task else value for name, value in settings.items()}


def hidden_in_definition(data: Mapping[str, Any]) -> dict[str, Any]:
    """Takes a job or a step as a job file would give it."""
    shown = dict(data)
    if "settings" in data:
        shown["settings"] = hidden(data.get("executor", ""), data["settings"])
    if "steps" in data:
        shown["steps"] = {name: hidden_in_definition(step) for name, step in data["steps"].items()}
    return shown


def _masked(value: Any, key: str = "") -> Any:
    """At any depth, since options such as `link` hold the calls of further tasks."""
    if key in ("args", "argsrepr") and value:
        return [MASK] * len(value) if isinstance(value, list) else MASK
    if isinstance(value, dict):
        return {name: _masked(item, name) for name, item in value.items()}
    return [_masked(item) for item in value] if isinstance(value, list) else value
