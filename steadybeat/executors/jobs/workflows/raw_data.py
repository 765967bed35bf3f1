"""Prepares a definition for validation, and salvages the valid part of one, so that all problems show at once."""

from collections.abc import Iterator, Mapping
from typing import Any

from steadybeat.executors.jobs.problems import Problem, field_problem, paths_to
from steadybeat.executors.jobs.steps import STEP_LIMIT, StepSpec


def check_kind(name: str, given: dict[str, Any]) -> Iterator[Problem]:
    """A job has either an executor or steps. This removes from `given` what cannot be checked any further."""
    if "steps" not in given:
        if "executor" not in given:
            yield Problem(name, "executor", "executor is required", is_missing=True)
        return
    if "executor" in given:
        message = "a job has either an executor or steps; remove it, or move it into a step"
        yield field_problem(name, "executor", message, given.pop("executor"))
    graph = given["steps"]
    if not (isinstance(graph, Mapping) and 0 < len(graph) <= STEP_LIMIT):
        if isinstance(graph, Mapping) and graph:
            message = f"{len(graph):,} is over the limit of {STEP_LIMIT:,}; let one step map over the items instead"
        else:
            message = "must be a mapping with at least one step, such as {load: {executor: my-executor}}"
        yield field_problem(name, "steps", message)
        del given["steps"]
        return
    given["steps"] = {}
    for key, step in graph.items():
        if (step_name := str(key).strip()) in given["steps"]:
            yield field_problem(name, f"steps.{step_name}", "two steps have this name; rename one")
        if isinstance(step, Mapping | None):
            step = {k: v for k, v in (step or {}).items() if v is not None or k not in StepSpec.model_fields}
            if step.pop("intake", None) is not None:
                yield Problem(name, f"steps.{step_name}.intake", f'unknown key "steps.{step_name}.intake"')
        given["steps"][step_name] = step


def without(given: dict[str, Any], invalid: list[tuple[Any, ...]]) -> dict[str, Any]:
    """A step loses only its invalid keys, so that the graph can still be checked."""
    keys = {path[0] for path in invalid}
    valid = {key: value for key, value in given.items() if key == "steps" or key not in keys}
    for _, step, *within in (path for path in invalid if path[0] == "steps"):
        if within[:1] == ["[key]"] or step not in valid["steps"]:
            valid["steps"].pop(step, None)
        else:
            fields = valid["steps"][step].items() if within and valid["steps"][step] else ()
            valid["steps"][step] = {key: value for key, value in fields if key != within[0]}
    return valid


def unrelated(further: list[Problem], reported: list[Problem]) -> Iterator[Problem]:
    """Leaves out the problems that only follow from leaving out an invalid value."""
    fields = {problem.field for problem in reported}
    if "steps" in fields:
        fields.add("executor")
    around = {outer for field in fields if field.startswith("steps.") for outer in paths_to(field)[1:]}
    return (each for each in further if each.field not in around and fields.isdisjoint(paths_to(each.field)))
