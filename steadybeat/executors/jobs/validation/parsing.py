"""Turns the data of a job's definition into a `JobSpec`, and checks what spans several fields."""

import traceback
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from steadybeat.executors.jobs import per_process
from steadybeat.executors.jobs.fields import NAME_LIMIT
from steadybeat.executors.jobs.policy import TIMING_FIELDS, Overlap, Policy
from steadybeat.executors.jobs.problems import (
    InvalidJobError,
    Problem,
    field_problem,
    name_hint,
    problems_from,
)
from steadybeat.executors.jobs.spec import JobSpec, as_json, storable_settings
from steadybeat.executors.jobs.steps import StepSpec
from steadybeat.executors.jobs.validation import durations, outside, unknown_keys
from steadybeat.executors.jobs.workflows import checks, intake, raw_data, secrecy, sharing
from steadybeat.executors.names import is_readable
from steadybeat.executors.registry import CELERY_PREFIX, EXTERNAL, FUNCTION_PREFIX, WAIT, WORKFLOW, registry
from steadybeat.executors.secrets import malformed_references, refers_to_secret
from steadybeat.executors.settings_models import TaskCall, model_of, settings_model
from steadybeat.executors.text import storable_text
from steadybeat.schedules import Kind, ScheduleError, zone_named_in

STEPS_SETTINGS_LIMIT = 2 * 1024 * 1024
_KEYS = frozenset(JobSpec.model_fields)


def parse_job(data: Mapping[str, Any], *, default_timezone: str = "UTC") -> JobSpec:
    """Validate a definition and normalize its values. Raises InvalidJobError with every problem found."""
    name = str(data.get("name") or "")[:NAME_LIMIT]
    # Null means the default, so drop it. Keep unknown keys, so that a misspelt key is still reported.
    given = {"timezone": zone_named_in(data.get("schedule")) or default_timezone} | {
        key: value for key, value in data.items() if value is not None or key not in _KEYS
    }
    problems = list(raw_data.check_kind(name, given))
    try:
        spec = JobSpec.model_validate(given)
    except ValidationError as error:
        problems += list(problems_from(name, JobSpec, error.errors()))
        # Go on with the valid fields alone, so that the checks below can report their problems in the same error.
        valid = raw_data.without(given, [detail["loc"] for detail in error.errors()])
        spec = JobSpec.model_validate({"name": "?", "executor": "", "schedule": "@startup"} | valid)
    canonical: dict[str, Any] = {}
    further = [*_check_timing(spec, canonical), *(_check_workflow if spec.steps else _check_job)(spec, canonical)]
    problems += [replace(p, job=name) for p in raw_data.unrelated(further, problems)]
    if problems:
        raise InvalidJobError(problems)
    return spec.model_copy(update=canonical)


def settings_problems(
    job: str,
    model: type[BaseModel],
    settings: Mapping[str, Any],
    *,
    literal: Collection[str] = (),
    may_be_incomplete: bool = False,
) -> list[Problem]:
    """Why the settings do not fit the model. In those named in `literal`, a reference to a secret is only text."""

    def is_checked_later(detail: ErrorDetails) -> bool:
        # A parameter replaces a setting whole, so it cannot complete one that is given in part.
        if may_be_incomplete and detail["type"] == "missing" and len(detail["loc"]) == 1:
            return True
        # A secret's value is known only on the worker, which validates it before each run.
        is_literal = detail["type"] == "extra_forbidden" or any(key in literal for key in detail["loc"][:1])
        return not is_literal and isinstance(detail["input"], str) and refers_to_secret(detail["input"])

    if may_be_incomplete and not settings:
        return []
    try:
        durations.validated(partial(unknown_keys.validate, model), settings)
    except ValidationError as error:
        return list(problems_from(job, model, filterfalse(is_checked_later, error.errors()), under="settings"))
    except Exception as error:  # Pydantic wraps only a validator's ValueError and AssertionError.
        message = f"a validator of {model.__qualname__} raised {type(error).__name__}"
        place = traceback.extract_tb(error.__traceback__)[-1]
        return [field_problem(job, "settings", f"{message} ({place.filename}, line {place.lineno})")]
    return []


def policy_problems(job: str, executor: str, policy: Policy) -> Iterator[Problem]:
    """Where a policy does not suit the job's executor."""
    yield from per_process.problems(job, executor, policy.per_process)
    model = settings_model(executor)
    # A plain Celery task's settings are named by its keyword arguments. An executor without `Settings` takes any.
    if model is None or model is TaskCall or model.model_config.get("extra") == "allow":
        return
    known = [field.alias or name for name, field in model.model_fields.items()]
    named = [(f"{key}.per", limit.per) for key, limit in policy.limits.items() if limit.per]
    for key, name in [*named, *(("parameters", name) for name in policy.parameters)]:
        if name not in known:
            yield field_problem(job, key, f"the executor has no such setting{name_hint(name, known, 'settings')}", name)


def timing_problem(spec: JobSpec, error: ScheduleError) -> Problem:
    value = getattr(spec, error.field) if error.field in ("schedule", "timezone", *TIMING_FIELDS) else None
    return field_problem(spec.name, error.field, error, value)


def _check_timing(spec: JobSpec, canonical: dict[str, Any]) -> Iterator[Problem]:
    try:
        timetable = spec.timetable
    except ScheduleError as error:
        yield timing_problem(spec, error)
        return
    canonical.update(
        schedule=timetable.text,
        timezone=timetable.zone.key,
        only_on=timetable.only_on,
        between=timetable.between,
    )
    if timetable.follows and not is_readable(timetable.follows):
        yield field_problem(spec.name, "schedule", "the name of a job cannot hold invisible characters")
    if timetable.follows == spec.name:
        yield field_problem(spec.name, "schedule", 'a job cannot follow itself; to repeat it, write "delay 0s"')
    if timetable.kind is Kind.AFTER:
        message = "a job that follows another has no times of its own; set this on that job"
        yield from (field_problem(spec.name, key, message) for key in TIMING_FIELDS if getattr(spec, key))
    if timetable.kind is Kind.DELAY and spec.overlap is Overlap.ALLOW:
        yield field_problem(spec.name, "overlap", "a second-delay job never overlaps itself", spec.overlap)
    if timetable.kind is Kind.DELAY and spec.concurrency:
        yield field_problem(spec.name, "concurrency", "a second-delay job never overlaps itself")


def _check_job(spec: JobSpec, canonical: dict[str, Any]) -> Iterator[Problem]:
    if spec.poll:
        yield field_problem(spec.name, "poll", "only a workflow's step can poll; move the executor into steps")
    yield from _check_executor(spec, canonical)
    if canonical.get("executor") == EXTERNAL:
        yield from outside.problems(spec, canonical.get("schedule", ""))


def _check_workflow(spec: JobSpec, canonical: dict[str, Any]) -> Iterator[Problem]:
    yield from checks.problems(spec.name, spec)
    graph = {}
    for name, step in spec.steps.items():
        try:
            graph[name] = _canonical_step(step)
        except ValueError as error:
            yield field_problem(spec.name, f"steps.{name}.settings", error)
            graph[name] = _canonical_step(step.model_copy(update={"settings": {}}))
    if (size := sum(len(as_json(step.settings).encode()) for step in graph.values())) > STEPS_SETTINGS_LIMIT:
        yield field_problem(spec.name, "steps", f"their settings have {size:,} bytes, over the limit of 2 MB")
    canonical.update(executor=WORKFLOW, steps=graph)
    spec = spec.model_copy(update=canonical)
    problems = []
    for name, step in graph.items():
        if "executor" in step.model_fields_set:
            of_step = spec.step_as_job(name).model_copy(update={"parameters": ()})
            found = [*_check_executor(of_step, dict(canonical)), *_check_arguments(of_step)]
            if step.executor == EXTERNAL:
                found = [outside.as_step(of_step.name)]
            problems += [(name, problem) for problem in found]
    yield from sharing.located(spec.name, graph, problems, spec.settings)
    if all(problem.field != "executor" for _, problem in problems):
        yield from sharing.untaken(spec.name, spec, spec.settings)
        yield from secrecy.leaks(spec.name, graph, spec.settings)


def _canonical_step(step: StepSpec) -> StepSpec:
    update: dict[str, Any] = {"description": storable_text(step.description).strip()}
    if step.has_body:
        given = storable_text(step.executor).strip()
        executor = registry.known_name(given) or given
        settings = storable_settings(step.settings)
        queue = step.queue or registry.default_queues.get(executor)
        update |= {"executor": executor, "settings": settings, "queue": queue, "intake": intake.of(executor, settings)}
    return step.model_copy(update=update)


def _check_arguments(step: JobSpec) -> list[Problem]:
    """A function has no `Settings`, but as a step it gets the workflow's settings as arguments."""
    if not (step.executor.startswith(FUNCTION_PREFIX) and (model := model_of(step.executor))):
        return []
    return settings_problems(step.name, model, step.settings, may_be_incomplete=step.schedule == "manual")


def _check_executor(spec: JobSpec, canonical: dict[str, Any]) -> Iterator[Problem]:
    if spec.executor == WAIT or registry.known_name(spec.executor) == WORKFLOW or spec.executor == WORKFLOW:
        message = "is internal; write steps for a workflow, and wait_for, approval or sleep for a step that waits"
        yield field_problem(spec.name, "executor", message, spec.executor)
        return
    try:
        executor = registry.canonical_name(spec.executor)
    except ValueError as error:
        yield Problem(spec.name, "executor", str(error))
        return
    canonical["executor"] = executor
    canonical["queue"] = spec.queue or registry.default_queues.get(executor)
    if spec.broadcast and spec.shards:
        yield field_problem(spec.name, "shards", "a job is either broadcast or sharded, not both")
    if executor.startswith(CELERY_PREFIX):
        if spec.broadcast or spec.shards:
            yield field_problem(spec.name, "executor", "a plain Celery task cannot be broadcast or sharded")
        if refers_to_secret(spec.settings):
            yield field_problem(
                spec.name,
                "settings",
                "a Celery task's arguments cross the broker, so they cannot refer to secrets",
            )
    elif malformed := malformed_references(spec.settings):
        message = f"{malformed[0]} is not a reference; write ${{secret:NAME}}, with letters, digits and underscores"
        yield field_problem(spec.name, "settings", message)
    if model := settings_model(executor):
        # Each run of a manual job can bring the settings that the job leaves out.
        is_manual = canonical.get("schedule") == "manual"
        yield from settings_problems(spec.name, model, spec.settings, may_be_incomplete=is_manual)
    yield from policy_problems(spec.name, executor, spec)
    yield from per_process.conflicts(spec.name, spec)
