"""Lists or executes a scheduler's slots over a range of time, without a database."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import islice

from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.executors.scheduler.scheduler import Scheduler
from steadybeat.executors.scheduler.service import configured, shut_down, start_up
from steadybeat.executors.scheduler.task import DeclaredJob
from steadybeat.schedules import Kind, parse_instant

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
            start-up hooks are called before the first slot, and its shutdown hooks after the last. A workflow's slots
            are only listed; see `start_workflow`.

    Raises:
        ValueError: The range ends before it starts, or has more than 100,000 slots.
    """
    instance = configured(scheduler)
    slots = (SimulatedRun(task.name, slot) for task in instance.jobs for slot in _slots(task, start, end))
    runs = list(islice(slots, SLOT_LIMIT + 1))
    if len(runs) > SLOT_LIMIT:
        raise ValueError(f'over {SLOT_LIMIT:,} slots, at the task "{runs[-1].task}"; shorten the range or disable it')
    # Sort by timestamp: local times compare equal across the repeated hour when clocks go back.
    runs.sort(key=lambda run: run.at.timestamp())
    if not execute:
        return runs
    start_up(instance)
    try:
        return [
            replace(run, result=instance.get_task(run.task).run(scheduled_for=run.at, retry=True))
            if instance.has_task(run.task)
            else run
            for run in runs
        ]
    finally:
        shut_down(instance)


def _slots(task: DeclaredJob, start: str | date, end: str | date) -> Iterator[datetime]:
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
