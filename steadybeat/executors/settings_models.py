"""The pydantic models that describe the settings of an executor, a Celery task or a scheduler's function."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from steadybeat.executors.contract import Executor
from steadybeat.executors.registry import CELERY_PREFIX, registry


class TaskCall(BaseModel):
    """The settings of a job whose executor is a plain Celery task."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    options: dict[str, Any] = {}
    """Passed to `apply_async`."""


def settings_model(executor: str) -> type[BaseModel] | None:
    """The model that a job's settings must fit, given the name of its executor."""
    if found := registry.find(executor):
        model: type[BaseModel] | None = found.Settings
        return model
    return TaskCall if executor.startswith(CELERY_PREFIX) or registry.has_celery_task(executor) else None


def model_of(executor: str, code: type[Executor] | None = None) -> type[BaseModel] | None:
    """The model that a run's settings must fit. That of a scheduler's function is made from its signature."""
    if executor.startswith(CELERY_PREFIX):
        return TaskCall
    found: Any = code or registry.find(executor)
    model: type[BaseModel] | None = found and (found.Settings or getattr(found, "arguments_model", lambda: None)())
    return model
