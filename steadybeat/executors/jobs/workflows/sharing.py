"""Problems with the settings and parameters that a workflow shares with its steps."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from steadybeat.executors.jobs import steps
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import Problem, field_problem, in_step, name_hint, paths_to
from steadybeat.executors.jobs.steps import StepSpec

_Taken = Callable[[StepSpec, Iterable[str]], list[str]]


def located(
    job: str, graph: Mapping[str, StepSpec], of_steps: Iterable[tuple[str, Problem]], shared: Collection[str]
) -> Iterator[Problem]:
    """Gives each step's problem its path. One with a `shared` setting is the workflow's, and is reported once."""
    seen = set()
    for name, found in of_steps:
        problem = dataclasses.replace(found, job=job)
        paths = paths_to(problem.field)
        if not any(f"settings.{key}" in paths for key in steps.settings_taken(graph[name], shared)):
            yield in_step(name, problem)
        elif problem not in seen:
            seen.add(problem)
            yield dataclasses.replace(problem, message=f'{problem.message} (for the step "{name}")')


def untaken(job: str, workflow: Policy, settings: Collection[str]) -> Iterator[Problem]:
    """The names in a workflow's definition that mean nothing to any of its steps."""
    for name, why in _unused(workflow.steps, settings, steps.settings_taken):
        yield field_problem(job, f"settings.{name}", why)
    for name, why in _unused(workflow.steps, workflow.parameters, steps.parameters_taken):
        yield field_problem(job, "parameters", why, name)
    for key, limit in workflow.limits.items():
        for name, why in _unused(workflow.steps, [limit.per] if limit.per else [], steps.settings_taken):
            yield field_problem(job, f"{key}.per", why, name)


def untaken_parameters(job: str, graph: Mapping[str, StepSpec], given: Collection[str]) -> list[Problem]:
    return [field_problem(job, f"settings.{name}", why) for name, why in _unused(graph, given, steps.parameters_taken)]


def _unused(graph: Mapping[str, StepSpec], names: Collection[str], taken_by: _Taken) -> Iterator[tuple[str, str]]:
    every = graph.values()
    for name in names:
        if any(taken_by(step, [name]) for step in every):
            continue
        if any(steps.settings_taken(step, [name]) for step in every):
            yield name, "only steps that run code take this, and a run cannot change their settings"
        elif any(name in steps.own_settings(step) for step in every):
            yield name, "each step that could take this has a value of its own; remove that from the step"
        else:
            known = sorted({each for step in every for each in taken_by(step, step.intake.names or ())})
            yield name, f"no step takes this setting{name_hint(name, known, 'settings')}"
