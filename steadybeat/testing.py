"""Tests executors and schedulers in process, with no database, broker or settings."""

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
    task: str
    at: datetime
    """The slot, in the task's zone."""
    result: RunResult | None = None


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
    """One attempt, with its parts and its reduce step. Raises ValueError for what a job file would be refused for."""
    job = {"name": executor.type, "executor": executor.type, "schedule": "manual", "timezone": timezone}
    job_keys = {"settings": settings_from(settings or {}), "shards": shards, "broadcast": broadcast, "parts": parts}
    with registry.temporarily_registered(executor):
        spec = parse_job(job | job_keys)
    slot = parse_instant(scheduled_for or datetime.now(UTC), spec.timetable.zone)
    return next(in_process.attempts(executor, spec, NO_HOOKS, slot, attempt, last_success_at))


def simulate(
    scheduler: Scheduler | type[Scheduler], start: str | date, end: str | date, *, execute: bool = False
) -> list[SimulatedRun]:
    """The slots of a scheduler that is first deployed at `start`, up to and including `end`, in order.

    With `execute`, each also runs, between the scheduler's start-up and its shutdown. Runs take no time.
    """
    instance = configured(scheduler)
    slots = (SimulatedRun(task.name, slot) for task in instance.tasks for slot in _slots(task, start, end))
    runs = list(islice(slots, SLOT_LIMIT + 1))
    if len(runs) > SLOT_LIMIT:
        raise ValueError(f'over {SLOT_LIMIT:,} slots, at the task "{runs[-1].task}"; shorten the range or disable it')
    # Not the local times, which compare equal across a repeated hour.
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
    deployed, last = parse_instant(start, timetable.zone), parse_instant(end, timetable.zone, end_of_day=True)
    if last < deployed:
        raise ValueError("the range ends before it starts")
    is_startup = timetable.kind is Kind.STARTUP and timetable.allows(deployed, deployed)
    slot = deployed if is_startup else timetable.first(deployed, deployed)
    following = timetable.cycle_after if timetable.kind is Kind.DELAY else timetable.next_after
    while task.enabled and slot and slot <= last:
        yield slot.astimezone(timetable.zone)
        slot = None if is_startup else following(slot, deployed)
