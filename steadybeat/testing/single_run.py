"""Executes one run of an executor, without a database."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

from pydantic import BaseModel

from steadybeat.executors.context import key_of_slot
from steadybeat.executors.contract import NO_HOOKS, Executor
from steadybeat.executors.history import GivenHistory, Saved
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime import in_process
from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.executors.scheduler.bodies import settings_from
from steadybeat.schedules import parse_instant
from steadybeat.testing.stored_values import as_stored


def run_executor(
    executor: type[Executor],
    settings: Mapping[str, Any] | BaseModel | None = None,
    *,
    parameters: Mapping[str, Any] | BaseModel | None = None,
    scheduled_for: str | date | None = None,
    timezone: str = "UTC",
    attempt: int = 1,
    last_success_at: datetime | None = None,
    outputs: Mapping[str, Any] | None = None,
    checkpoints: Mapping[str, Any] | None = None,
    shards: int | Sequence[Any] | None = None,
    broadcast: bool = False,
    parts: Mapping[str, Any] | None = None,
) -> RunResult:
    """Execute one attempt of a run, including its parts and its reduce step, and return the result.

    An exception in the executor is not raised here. It gives a failed result, so assert on `status`. The run itself
    is not retried; its parts are, as `parts` says, without the delays and at most 100 times.

    ```python
    result = run_executor(Bill, {"customers": 3}, scheduled_for="2027-05-01")
    assert result.status == "succeeded"
    ```

    Args:
        executor: The executor's class. It need not be registered.
        settings: The job's settings, as a mapping or as an instance of the executor's `Settings` model.
            `${secret:NAME}` is read from the test's environment.
        parameters: Settings for this run alone, as `enqueue` takes them. They lie over `settings`, and stay text.
        scheduled_for: The slot, as a `datetime`, a `date` or text. Without an offset it is read in `timezone`.
            The default is now.
        timezone: The job's time zone, such as `"Europe/Berlin"`.
        attempt: The value of `run.attempt`.
        last_success_at: The value of `run.last_success_at`.
        outputs: The value of `run.outputs`, which gets them as JSON data. The run then counts as a workflow's step,
            and fails if its own output cannot be stored whole.
        checkpoints: What an earlier attempt has stored with `run.checkpoint`, by name. Parts get none of these.
        shards: The number of shards, or a list with one parameter for each, as in a job file.
        broadcast: Whether to execute as a broadcast, which has one worker here.
        parts: The policy for parts as in a job file, such as `{"retry": {"attempts": 2}}`.

    Raises:
        ValueError: A job file with these settings or options would be invalid.
    """
    # Only a manual job may leave required settings to its runs.
    schedule = "@startup" if parameters is None else "manual"
    job = {"name": executor.type, "executor": executor.type, "schedule": schedule, "timezone": timezone}
    job_keys = {"settings": settings_from(settings or {}), "shards": shards, "broadcast": broadcast, "parts": parts}
    with registry.temporarily_registered(executor):
        spec = parse_job(job | job_keys)
    slot = parse_instant(scheduled_for or datetime.now(UTC), spec.timetable.zone)
    key = key_of_slot(spec.name, slot)
    saved = {(key, name): Saved(value) for name, value in as_stored("checkpoint", checkpoints).items()}
    history = GivenHistory(last_success_at, as_stored("output", outputs), saved)
    is_step = outputs is not None
    return next(in_process.attempts(executor, spec, NO_HOOKS, slot, attempt, history, parameters, is_step=is_step))
