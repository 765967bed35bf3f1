"""The steps of a workflow, as its job defines them."""

from collections.abc import Mapping
from enum import StrEnum
from graphlib import TopologicalSorter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from steadybeat.executors.jobs.fields import Name, Names, PositiveDuration, Section, lowered
from steadybeat.executors.jobs.run_policy import RunPolicy
from steadybeat.executors.registry import CELERY_PREFIX, WAIT, registry

STEP_LIMIT = 1000


class RunIf(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    ALWAYS = "always"


class Awaited(Section):
    job: Name | None = None
    event: Name | None = None


class Wait(Section):
    """What a step without a body waits for. These are also the settings of its hidden job."""

    wait_for: Awaited | None = None
    approval: Name | None = None
    sleep: PositiveDuration | None = None


class StepSpec(Wait, RunPolicy):
    executor: str = Field(default=WAIT, max_length=255)
    settings: dict[str, Any] = {}
    description: str = Field(default="", max_length=10_000)
    after: Names = ()
    run_if: Annotated[RunIf, BeforeValidator(lowered)] = RunIf.SUCCEEDED
    optional: bool = False


def label_of(workflow: str, step: str) -> str:
    """The name of a step in logs and `run.job_name`, and of its hooks in the registry."""
    return f"{workflow}/{step}"


def in_order(steps: Mapping[str, StepSpec]) -> list[str]:
    """Each after those that it depends on."""
    return list(TopologicalSorter({name: step.after for name, step in steps.items()}).static_order())


def settings_of(step: StepSpec, of_workflow: Mapping[str, Any]) -> dict[str, Any]:
    """The step's own settings, over those of the workflow that its executor takes."""
    if step.executor == WAIT:
        return step.model_dump(mode="json", include=set(Wait.model_fields), exclude_defaults=True)
    return {name: of_workflow[name] for name in _taken(step, of_workflow)} | step.settings


def parameters_taken(step: StepSpec, parameters: Mapping[str, Any]) -> list[str]:
    """Which parameters of the workflow's run the step gets. They never reach an executor that runs code."""
    executor = registry.find(step.executor)
    return [] if not executor or executor.runs_code else _taken(step, parameters)


def _taken(step: StepSpec, settings: Mapping[str, Any]) -> list[str]:
    if step.executor.startswith(CELERY_PREFIX):
        return []
    names = [name for name in settings if name not in step.settings]
    model = executor.Settings if (executor := registry.find(step.executor)) else None
    if not model or model.model_config.get("extra") == "allow":
        return names
    known = {field.alias or name for name, field in model.model_fields.items()}
    return [name for name in names if name in known]
