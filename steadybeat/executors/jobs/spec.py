"""The job model, which job files, schedulers, the API and the console all use."""

import json
import traceback
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from itertools import filterfalse
from typing import Any

from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic_core import ErrorDetails, to_jsonable_python

from steadybeat.executors.jobs import per_process, unknown_keys
from steadybeat.executors.jobs.fields import NAME_LIMIT, Name, Section
from steadybeat.executors.jobs.policy import TIMING_FIELDS, Overlap, Policy
from steadybeat.executors.jobs.problems import InvalidJobError, Problem, field_problem, name_hint, problems_from
from steadybeat.executors.registry import CELERY_PREFIX, WORKFLOW, registry
from steadybeat.executors.secrets import malformed_references, refers_to_secret
from steadybeat.executors.text import storable_text
from steadybeat.schedules import Kind, ScheduleError, Timetable, format_duration

SETTINGS_LIMIT = 64 * 1024
_as_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
_LEADING_KEYS = ("name", "description", "executor", "schedule", "timezone", "enabled", "settings")


class TaskCall(Section):
    """The settings of a job whose executor is a plain Celery task."""

    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    options: dict[str, Any] = {}
    """Passed to `apply_async`."""


class JobSpec(Policy):
    """A job's definition. Build one with `parse_job`, which also checks what spans several fields."""

    name: Name
    executor: str = Field(max_length=255)
    schedule: str = Field(max_length=1000)
    timezone: str = "UTC"
    settings: dict[str, Any] = {}
    description: str = Field(default="", max_length=10_000)
    enabled: bool = True

    @field_validator("description", "executor")
    @classmethod
    def _storable(cls, text: str) -> str:
        return storable_text(text).strip()

    @field_validator("schedule", mode="before")
    @classmethod
    def _schedule_as_text(cls, schedule: Any) -> Any:
        if isinstance(schedule, timedelta):  # A fixed rate, as in Celery's `beat_schedule`.
            return f"every {format_duration(schedule)}"
        if not isinstance(schedule, str):
            forms = '"0 8 * * MON", "every 15m", "at 2030-01-01 09:00" or "manual"'
            raise ValueError(f"must be text such as {forms}, not {type(schedule).__name__}")
        return schedule

    @field_validator("settings")
    @classmethod
    def _plain_and_small(cls, settings: dict[str, Any]) -> Any:
        return storable_settings(settings)

    @property
    def timetable(self) -> Timetable:
        return self.timetable_for(self.schedule, self.timezone, self.name)

    def as_data(self) -> dict[str, Any]:
        """The definition as a job file would give it, without the defaults."""
        data = self.model_dump(mode="json", exclude_defaults=True) | {"timezone": self.timezone}
        return {key: data[key] for key in _LEADING_KEYS if key in data} | data


_KEYS = frozenset(JobSpec.model_fields)


def parse_job(data: Mapping[str, Any], *, default_timezone: str = "UTC") -> JobSpec:
    """Validate a definition and normalize its values. Raises InvalidJobError with every problem found."""
    name = str(data.get("name") or "")[:NAME_LIMIT]
    # Null means the default, so drop it. Keep unknown keys, so that a misspelt key is still reported.
    given = {"timezone": default_timezone} | {
        key: value for key, value in data.items() if value is not None or key not in _KEYS
    }
    if given.get("steps"):
        given.setdefault("executor", WORKFLOW)
    problems: list[Problem] = []
    try:
        spec = JobSpec.model_validate(given)
    except ValidationError as error:
        problems = list(problems_from(name, JobSpec, error.errors()))
        # Go on with the valid fields alone, so that the checks below can report their problems in the same error.
        invalid = {detail["loc"][0] for detail in error.errors()}
        valid = {key: value for key, value in given.items() if key not in invalid}
        spec = JobSpec.model_validate({"name": "?", "executor": "", "schedule": "@startup"} | valid)
    reported = {problem.field for problem in problems}
    canonical: dict[str, Any] = {}
    further = [*_check_timing(spec, canonical), *_check_executor(spec, canonical)]
    problems += [Problem(name, p.field, p.message) for p in further if p.field.split(".")[0] not in reported]
    if problems:
        raise InvalidJobError(problems)
    return spec.model_copy(update=canonical)


def settings_model(executor: str) -> type[BaseModel] | None:
    """The model that a job's settings must fit, given the name of its executor."""
    if found := registry.find(executor):
        model: type[BaseModel] | None = found.Settings
        return model
    return TaskCall if executor.startswith(CELERY_PREFIX) or executor in registry.celery_tasks() else None


def storable_settings(settings: Any) -> Any:
    """The settings as JSON data. Raises ValueError if JSON cannot hold them, or if they are too large."""
    plain = to_jsonable_python(settings)
    if (size := len(_as_json(plain).encode())) > SETTINGS_LIMIT:
        raise ValueError(f"{size:,} bytes is over the limit of 64 KB; pass a reference to the data instead")
    return plain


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
        unknown_keys.validate(model, settings)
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
    if timetable.kind is Kind.AFTER:
        message = "a job that follows another has no times of its own; set this on that job"
        yield from (field_problem(spec.name, key, message) for key in TIMING_FIELDS if getattr(spec, key))
    if timetable.kind is Kind.DELAY and spec.overlap is Overlap.ALLOW:
        yield field_problem(spec.name, "overlap", "a second-delay job never overlaps itself", spec.overlap)
    if timetable.kind is Kind.DELAY and spec.concurrency:
        yield field_problem(spec.name, "concurrency", "a second-delay job never overlaps itself")


def _check_executor(spec: JobSpec, canonical: dict[str, Any]) -> Iterator[Problem]:
    if spec.poll:
        yield field_problem(spec.name, "poll", "only a workflow's step can poll; move the executor into steps")
    if spec.executor == WORKFLOW:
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
