"""Defines jobs from application code. Importing this module needs no settings; the first call sets Django up."""

from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from typing import Any, Literal, Required, TypedDict, Unpack
from zoneinfo import ZoneInfo

from asgiref.sync import sync_to_async

from steadybeat.enqueuing import CeleryTask, Duration, Settings, set_up
from steadybeat.executors.contract import Executor

Names = str | Sequence[str]
Body = str | type[Executor] | CeleryTask
Saved = Literal["created", "updated", "unchanged"]


class RetryKeys(TypedDict, total=False):
    attempts: int | Literal["unlimited"]
    delay: Duration
    backoff: float
    max_delay: Duration | None


class PartKeys(TypedDict, total=False):
    concurrency: int
    retry: RetryKeys


class AlertKeys(TypedDict, total=False):
    enabled: bool | None
    channels: Names | None
    failed: bool | None
    consecutive_failures: int | None
    recover_after: Duration | None
    remind_after: Duration | None
    overdue: bool | None
    overdue_after: Duration | None
    blocked_after: Duration | None
    cycle_limit: Duration | None
    slow_after: Duration | None
    stale_after: Duration | None
    finish_by: str | time | None
    on_success: bool | None
    on_output: bool | None
    sentry_monitor: bool | None


class ClockChangeKeys(TypedDict, total=False):
    gap: Literal["run", "skip"] | None
    fold: Literal["first", "second", "both"] | None


class ConcurrencyKeys(TypedDict, total=False):
    limit: Required[int]
    per: str | None


class RateKeys(TypedDict, total=False):
    limit: Required[str]
    per: str | None


class _RunKeys(TypedDict, total=False):
    settings: Settings | None
    description: str | None
    retry: RetryKeys | None
    timeout: Duration | None
    cancel_grace: Duration | None
    expires: Duration | None
    concurrency: int | ConcurrencyKeys | None
    rate: str | RateKeys | None
    locks: Names | Mapping[str, int] | None
    queue: str | None
    broadcast: bool | None
    shards: int | Sequence[Any] | None
    parts: PartKeys | None


class AwaitedKeys(TypedDict, total=False):
    job: str
    event: str


class StepKeys(_RunKeys, total=False):
    """The keys of a workflow's step, as in a job file."""

    executor: Body | None
    wait_for: AwaitedKeys | None
    approval: str | None
    sleep: Duration | None
    poll: Duration | None
    after: Names | None
    run_if: Literal["succeeded", "failed", "always"] | None
    optional: bool | None
    repeat: bool | None


class JobKeys(_RunKeys, total=False):
    """The optional keys of a job, as in a job file. None stands for the default."""

    timezone: str | ZoneInfo | None
    enabled: bool | None
    team: str | None
    tags: Names | None

    start: str | date | None
    end: str | date | None
    initial_delay: Duration | None
    between: Names | None
    only_on: Names | None
    calendar: str | None
    days_off: str | date | Sequence[str | date] | None
    spread: Duration | None
    clock_change: ClockChangeKeys | None

    overlap: Literal["skip", "queue", "replace", "allow"] | None
    misfire: Literal["once", "skip", "all"] | None
    misfire_grace: Duration | None
    pause_after: int | None
    per_process: int | None
    keep_runs: int | Literal["all"] | None
    keep_for: Duration | None
    parameters: Names | None
    alerts: AlertKeys | None
    steps: Mapping[str, StepKeys] | None


def save_job(name: str, *, executor: Body | None = None, schedule: str | timedelta, **keys: Unpack[JobKeys]) -> Saved:
    """Create a job or replace its whole definition, in the caller's transaction if there is one.

    The keys are those of a job file. `executor` is a name, an executor's class or a Celery task, and `settings` are a
    mapping or an instance of the executor's `Settings`. A `timedelta` as `schedule` means "every". A job keeps its
    history and its pause, and its next slot moves only if its timing changes. For a workflow, give `steps` in place of
    `executor`; each step takes its `executor` and `settings` in the same forms.

    Returns "created", "updated" or "unchanged". Raises ValueError, and leaves the transaction usable, if the definition
    is invalid or the job is defined elsewhere, such as in a file.
    """
    set_up()
    from steadybeat.tasks.enqueuing import job_calls

    return job_calls.save_job(executor, {"name": name, "schedule": schedule, **keys})


def delete_job(name: str) -> bool:
    """Delete a job with its history, and cancel its unfinished runs, in the caller's transaction if there is one.

    Returns False if there is no such job. Raises RefusedError if the job is defined elsewhere, such as in a file.
    """
    set_up()
    from steadybeat.tasks.enqueuing import job_calls

    return job_calls.delete_job(name)


async def asave_job(
    name: str, *, executor: Body | None = None, schedule: str | timedelta, **keys: Unpack[JobKeys]
) -> Saved:
    """`save_job` for async code."""
    return await sync_to_async(save_job)(name, executor=executor, schedule=schedule, **keys)


async def adelete_job(name: str) -> bool:
    """`delete_job` for async code."""
    return await sync_to_async(delete_job)(name)
