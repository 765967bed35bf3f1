"""Parameters: settings that are given for one run, and lie over those of its job."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from steadybeat.executors.jobs.problems import InvalidJobError, field_problem
from steadybeat.executors.jobs.spec import settings_problems, storable_settings
from steadybeat.executors.registry import CELERY_PREFIX

Parameters = Mapping[str, Any] | BaseModel


def overlaid(executor: str, settings: Mapping[str, Any], parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """Each parameter replaces one setting whole. Only a Celery task's `kwargs` and `options` are merged by key."""
    merged = {**settings, **(parameters or {})}
    if parameters and executor.startswith(CELERY_PREFIX):
        for key in ("kwargs", "options"):
            if key in settings and isinstance(parameters.get(key), dict):
                merged[key] = settings[key] | parameters[key]
    return merged


def checked(
    job: str, executor: str, model: type[BaseModel] | None, settings: Mapping[str, Any], given: Parameters | None
) -> dict[str, Any]:
    """The parameters as JSON data. Raises InvalidJobError unless they and the job's settings together fit `model`."""
    if isinstance(given, BaseModel):
        given = given.model_dump(by_alias=True, exclude_unset=True)
    try:
        if not isinstance(given, Mapping | None):
            raise ValueError(f"must be a mapping of names to values, not a {type(given).__name__}")
        parameters: dict[str, Any] = storable_settings(dict(given)) if given else {}
    except ValueError as error:
        raise InvalidJobError([field_problem(job, "settings", error)]) from None
    if model and (
        problems := settings_problems(job, model, overlaid(executor, settings, parameters), literal=parameters)
    ):
        raise InvalidJobError(problems)
    return parameters
