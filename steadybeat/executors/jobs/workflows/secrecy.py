"""Masks a workflow's secrets. One of its settings is secret if it is so to any step that takes it."""

from collections.abc import Iterator, Mapping
from typing import Any

from steadybeat.executors.jobs import redaction, steps
from steadybeat.executors.jobs.problems import Problem, field_problem
from steadybeat.executors.jobs.steps import StepSpec
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.executors.secrets import MASK

Graph = Mapping[str, StepSpec]


def shown_settings(graph: Graph, settings: Mapping[str, Any], placeholder: str = MASK) -> dict[str, Any]:
    """The workflow's settings, or the parameters of its run, for display."""
    shown = {}
    for name, value in settings.items():
        shown[name] = value
        # No executor is named "", so what no step takes is hidden.
        for executor in _executors_taking(graph, name) or [""]:
            shown[name] = _shown_by(executor, name, shown[name], placeholder)
    return shown


def shown_steps(data: Mapping[str, dict[str, Any]], placeholder: str = MASK) -> dict[str, dict[str, Any]]:
    """The steps of a definition, as data, for display."""
    return {
        name: step | {"settings": redaction.without_secrets(step.get("executor", ""), step["settings"], placeholder)}
        if "settings" in step
        else step
        for name, step in data.items()
    }


def leaks(job: str, graph: Graph, settings: Mapping[str, Any]) -> Iterator[Problem]:
    """Each step's runs are masked by its own executor, which must therefore know every secret that it gets."""
    shown = shown_settings(graph, settings)
    by_name_alone = redaction.mask_with_model(None, dict(settings))
    for name, value in settings.items():
        takers = _executors_taking(graph, name) if shown[name] != by_name_alone[name] else {}
        views = {step: _shown_by(executor, name, value, MASK) for executor, step in takers.items()}
        is_known = all(map(redaction.knows_secrets_of, takers))
        if is_known and (showing := [step for step, view in views.items() if view != shown[name]]):
            message = (
                f'is secret, but the runs of the step "{showing[0]}" would show it; '
                "give it only to the step that needs it, or make it a SecretStr in both"
            )
            yield field_problem(job, f"settings.{name}", message)


def _executors_taking(graph: Graph, name: str) -> dict[str, str]:
    """Each with the name of one of its steps."""
    return {step.executor: key for key, step in graph.items() if steps.settings_taken(step, [name])}


def _shown_by(executor: str, name: str, value: Any, placeholder: str) -> Any:
    shown = redaction.without_secrets(executor, steps.parameters_for(executor, [name], {name: value}), placeholder)
    return (shown["kwargs"] if executor.startswith(CELERY_PREFIX) else shown)[name]
