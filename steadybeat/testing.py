"""Test executors and schedulers in the test's own process, with no database, broker or settings.

`run_executor` executes one run, and `simulate` lists or executes a scheduler's slots over a range of time. Both take
user code through the same steps as a worker does. Runs execute one after another and take no time on the clock, so
timeouts, overlap, locks, expiry and misfires do not apply.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import islice
from typing import Any

from pydantic import BaseModel

from steadybeat.executors.contract import NO_HOOKS, Executor
from steadybeat.executors.jobs.spec import parse_job
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime import in_process
from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.executors.scheduler.bodies import settings_from
from steadybeat.executors.scheduler.scheduler import Scheduler
from steadybeat.executors.scheduler.service import configured, shut_down, start_up
from steadybeat.executors.scheduler.task import Task
from steadybeat.schedules import Kind, parse_instant

__all__ = ["RunResult", "SimulatedRun", "run_executor", "simulate"]

SLOT_LIMIT = 100_000


@dataclass(frozen=True)
class SimulatedRun:
    """One slot of one task, as `simulate` returns it."""

    task: str
    """The task's name within its scheduler."""
    at: datetime
    """The slot: the scheduled time, in the task's time zone."""
    result: RunResult | None = None
    """The result of the slot's last attempt. None unless `simulate` was called with `execute=True`."""


def run_executor(
    executor: type[Executor],
    settings: Mapping[str, Any] | BaseModel | None = None,
    *,
    scheduled_for: str | date | None = None,
    timezone: str = "UTC",
    attempt: int = 1,
    last_success_at: datetime | None = None,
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
        scheduled_for: The slot, as a `datetime`, a `date` or text. Without an offset it is read in `timezone`.
            The default is now.
        timezone: The job's time zone, such as `"Europe/Berlin"`.
        attempt: The value of `run.attempt`.
        last_success_at: The value of `run.last_success_at`.
        shards: The number of shards, or a list with one parameter for each, as in a job file.
        broadcast: Whether to execute as a broadcast, which has one worker here.
        parts: The policy for parts as in a job file, such as `{"retry": {"attempts": 2}}`.

    Raises:
        ValueError: A job file with these settings or options would be invalid.
    """
    job = {"name": executor.type, "executor": executor.type, "schedule": "manual", "timezone": timezone}
    job_keys = {"settings": settings_from(settings or {}), "shards": shards, "broadcast": broadcast, "parts": parts}
    with registry.temporarily_registered(executor):
        spec = parse_job(job | job_keys)
    slot = parse_instant(scheduled_for or datetime.now(UTC), spec.timetable.zone)
    return next(in_process.attempts(executor, spec, NO_HOOKS, slot, attempt, last_success_at))


def simulate(
    scheduler: Scheduler | type[Scheduler], start: str | date, end: str | date, *, execute: bool = False
) -> list[SimulatedRun]:
    """List the slots of all a scheduler's enabled tasks from `start` to `end`, in order of time.

    The scheduler counts as first deployed at `start`. The simulated clock shows in `run.scheduled_for` and
    `run.last_success_at`; `datetime.now()` stays real.

    ```python
    runs = simulate(Shop, "2027-01-01", "2027-12-31")
    assert len([run for run in runs if run.task == "report"]) == 12
    ```

    Args:
        scheduler: A scheduler, or its class. It is configured first, if it is not yet.
        start: A `datetime`, a `date` or text. Without an offset it is read in each task's time zone.
        end: The last moment to include, in the same forms. A date includes that whole day.
        execute: Also execute each slot with its retries, without their delays, and set its `result`. The scheduler's
            start-up hooks are called before the first slot, and its shutdown hooks after the last.

    Raises:
        ValueError: The range ends before it starts, or has more than 100,000 slots.
    """
    instance = configured(scheduler)
    slots = (SimulatedRun(task.name, slot) for task in instance.tasks for slot in _slots(task, start, end))
    runs = list(islice(slots, SLOT_LIMIT + 1))
    if len(runs) > SLOT_LIMIT:
        raise ValueError(f'over {SLOT_LIMIT:,} slots, at the task "{runs[-1].task}"; shorten the range or disable it')
    # Sort by timestamp: local times compare equal across the repeated hour when clocks go back.
    runs.sort(key=lambda run: run.at.timestamp())
    if not execute:
        return runs
    start_up(instance)
    try:
        return [replace(run, result=instance.get_task(run.task).run(scheduled_for=run.at, retry=True)) for run in runs]
    finally:
        shut_down(instance)


def _slots(task: Task, start: str | date, end: str | date) -> Iterator[datetime]:
    timetable = task.timetable()
    deployed = parse_instant(start, timetable.zone)
    last = parse_instant(end, timetable.zone, end_of_day=True)
    if last < deployed:
        raise ValueError("the range ends before it starts")
    is_startup = timetable.kind is Kind.STARTUP and timetable.allows(deployed, deployed)
    slot = deployed if is_startup else timetable.first(deployed, deployed)
    following = timetable.cycle_after if timetable.kind is Kind.DELAY else timetable.next_after
    while task.enabled and slot and slot <= last:
        yield slot.astimezone(timetable.zone)
        slot = None if is_startup else following(slot, deployed)
