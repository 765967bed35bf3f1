"""Checks the parameters of a workflow's run against the steps that take them."""

from collections.abc import Iterator, Mapping
from typing import Any

from steadybeat.executors.jobs import parameters, steps
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.jobs.workflows import secrecy, sharing


def by_step(workflow: JobSpec, given: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name of each step that takes any of them, with the parameters that its runs would have."""
    for name, step in workflow.steps.items():
        if taken := steps.parameters_taken(step, given):
            yield name, steps.parameters_for(step.executor, taken, given)


def checked(workflow: JobSpec, given: parameters.Parameters | None) -> dict[str, Any]:
    """As `parameters.checked` does for any other job."""
    secrets: list[Any] = []
    data = parameters.as_json(workflow.name, workflow.executor, given, secrets)
    taken = dict(by_step(workflow, data))
    of_steps = []
    for name, step in workflow.steps.items():
        # Only a manual workflow may leave a step's settings to its runs.
        if name in taken or (step.has_body and workflow.schedule == "manual"):
            try:
                parameters.checked(name, step.executor, steps.settings_of(step, workflow.settings), taken.get(name))
            except InvalidJobError as error:
                of_steps += [(name, problem) for problem in error.problems]
    missing = [problem.field.removeprefix("settings.") for _, problem in of_steps if problem.is_missing]
    if problems := [
        *sharing.untaken_parameters(workflow.name, workflow.steps, data),
        *sharing.located(workflow.name, workflow.steps, of_steps, {*workflow.settings, *data, *missing}),
        *secrecy.leaks(workflow.name, workflow.steps, data),
    ]:
        raise InvalidJobError(problems)
    if secrets:
        parameters.check_stay_masked(workflow.name, secrecy.shown_settings(workflow.steps, data), secrets)
    return data
