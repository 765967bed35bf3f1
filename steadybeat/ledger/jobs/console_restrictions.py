"""What a job that is saved from the console or API may not do: run code, or read secrets."""

from collections.abc import Iterable, Iterator
from typing import Any

from steadybeat.config import flag_option
from steadybeat.executors.jobs.problems import Problem, field_problem, in_step
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.registry import CELERY_PREFIX, WORKFLOW, registry
from steadybeat.executors.secrets import fields_with_references

_INTERNAL_TASKS = (f"{CELERY_PREFIX}celery.", f"{CELERY_PREFIX}steadybeat.")
# Other options are restricted: `link` and `chain` start further tasks, and `headers` can replace the task's name.
_DELIVERY_OPTIONS = ("queue", "priority", "countdown", "expires", "time_limit", "soft_time_limit", "ignore_result")


def problems(spec: JobSpec) -> list[Problem]:
    """One problem for each field that only code and job files may set, under the current options."""
    of_steps = (
        in_step(name, problem)
        for name, step in spec.steps.items()
        for problem in _problems(spec.name, step.executor, step.settings)
    )
    return [*_problems(spec.name, spec.executor, spec.settings), *of_steps]


def _problems(job: str, executor: str, settings: dict[str, Any]) -> list[Problem]:
    options = {} if executor == WORKFLOW else settings.get("options", {})
    restricted = {
        "ALLOW_CONSOLE_COMMANDS": list(ways_to_run_code(executor, options)),
        "ALLOW_CONSOLE_SECRETS": [(path, "refers to a secret") for path in fields_with_references(settings)],
    }
    remedy = "so the job must come from code or a job file, unless STEADYBEAT_{} is set"
    return [
        field_problem(job, path, f"{what}, {remedy.format(option)}")
        for option, findings in restricted.items()
        for path, what in findings
        if not flag_option(option)
    ]


def ways_to_run_code(executor: str, options: Iterable[str]) -> Iterator[tuple[str, str]]:
    if found := registry.find(executor):
        if found.runs_code:
            yield "executor", f'"{executor}" runs code'
        return
    if executor.startswith(_INTERNAL_TASKS):
        yield "executor", f'"{executor}" is an internal task that starts other work'
    for key in options:
        if key not in _DELIVERY_OPTIONS:
            yield f"settings.options.{key}", "can change what the message runs"
