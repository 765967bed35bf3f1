"""The steps of a workflow, as its job defines them."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from graphlib import TopologicalSorter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from steadybeat.executors.jobs.fields import Name, Names, PositiveDuration, Section, lowered, without_default
from steadybeat.executors.jobs.run_policy import RunPolicy
from steadybeat.executors.registry import CELERY_PREFIX, WAIT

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


class Intake(Section):
    """Which of its workflow's settings and parameters a step's executor takes."""

    names: tuple[str, ...] | None = None
    """None stands for any."""
    parameters: bool = True

    def describe(self) -> str:
        names = "any setting" if self.names is None else ", ".join(self.names) or "no setting"
        return names if self.parameters else f"{names}, but no parameter"


class StepSpec(Wait, RunPolicy):
    executor: str = Field(default=WAIT, max_length=255, json_schema_extra=without_default)
    settings: dict[str, Any] = {}
    description: str = Field(default="", max_length=10_000)
    after: Names = ()
    run_if: Annotated[RunIf, BeforeValidator(lowered)] = RunIf.SUCCEEDED
    optional: bool = False
    repeat: bool | None = None
    """Whether a later attempt repeats its success. None: only a clean-up's or a failure handler's, after new work."""
    intake: SkipJsonSchema[Intake] = Field(default=Intake(), repr=False)
    """Worked out on saving, and never written by hand. The worker that starts a workflow may lack its steps' code."""

    @property
    def has_body(self) -> bool:
        return self.executor != WAIT


def label_of(workflow: str, step: str) -> str:
    """The name of a step in logs and `run.job_name`, and of its hooks in the registry."""
    return f"{workflow}/{step}"


def in_order(steps: Mapping[str, StepSpec]) -> list[str]:
    """Each after those that it depends on."""
    return list(TopologicalSorter({name: step.after for name, step in steps.items()}).static_order())


def settings_of(step: StepSpec, of_workflow: Mapping[str, Any]) -> dict[str, Any]:
    """The step's own settings, over those of the workflow that its executor takes."""
    if not step.has_body:
        return step.model_dump(mode="json", include=set(Wait.model_fields), exclude_defaults=True)
    taken = {name: of_workflow[name] for name in settings_taken(step, of_workflow)}
    if taken and step.executor.startswith(CELERY_PREFIX):
        return step.settings | {"kwargs": taken | own_settings(step)}
    return taken | step.settings


def settings_taken(step: StepSpec, names: Iterable[str]) -> list[str]:
    """Which settings of the workflow the step gets."""
    if not step.has_body:
        return []
    own = own_settings(step)
    return [name for name in names if name not in own and (step.intake.names is None or name in step.intake.names)]


def parameters_taken(step: StepSpec, names: Iterable[str]) -> list[str]:
    """Which parameters of the workflow's run the step gets."""
    return settings_taken(step, names) if step.intake.parameters else []


def parameters_for(executor: str, names: Iterable[str], of_workflow: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of a step's run, given the names that it takes. A Celery task gets keyword arguments."""
    taken = {name: of_workflow[name] for name in names}
    return {"kwargs": taken} if taken and executor.startswith(CELERY_PREFIX) else taken


def own_settings(step: StepSpec) -> dict[str, Any]:
    """Those that hide the workflow's of the same name."""
    own = step.settings.get("kwargs") if step.executor.startswith(CELERY_PREFIX) else step.settings
    return own if isinstance(own, dict) else {}
