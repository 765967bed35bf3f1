"""Steadybeat: a job platform on Celery. Importing it needs no settings."""

import warnings
from datetime import UTC, datetime

from steadybeat import errors, pools, schedules, signals
from steadybeat.enqueuing import acancel_enqueued, aenqueue, aenqueue_many, cancel_enqueued, enqueue, enqueue_many
from steadybeat.events import asend_event, send_event
from steadybeat.executors import Executor, RunContext
from steadybeat.executors.jobs.policy import ClockChange
from steadybeat.executors.ownership import active_run
from steadybeat.executors.scheduler.builder import SchedulerError
from steadybeat.executors.scheduler.scheduler import Scheduler
from steadybeat.executors.scheduler.service import schedulers
from steadybeat.executors.scheduler.task import Task
from steadybeat.executors.scheduler.workflow import Step, WaitingStep, Workflow
from steadybeat.pools import all_of, any_of, run_async, run_job
from steadybeat.saving import ClockChangeKeys, adelete_job, asave_job, delete_job, save_job
from steadybeat.tasks.enqueuing.handle import EnqueuedRun

__all__ = [
    "EnqueuedRun",
    "Executor",
    "RunContext",
    "Scheduler",
    "SchedulerError",
    "Step",
    "Task",
    "WaitingStep",
    "Workflow",
    "acancel_enqueued",
    "adelete_job",
    "aenqueue",
    "aenqueue_many",
    "all_of",
    "any_of",
    "asave_job",
    "asend_event",
    "cancel_enqueued",
    "current_run",
    "delete_job",
    "enqueue",
    "enqueue_many",
    "errors",
    "pools",
    "preview",
    "run_async",
    "run_job",
    "save_job",
    "schedulers",
    "send_event",
    "signals",
]


def current_run() -> RunContext | None:
    """The run that the calling code belongs to, or None outside any. It is how a plain Celery task gets its `run`."""
    return active_run()


def preview(
    schedule: str,
    *,
    timezone: str | None = None,
    after: datetime | None = None,
    count: int = 10,
    name: str = "",
    clock_change: ClockChangeKeys | None = None,
) -> list[datetime]:
    """List the next times at which a schedule fires.

    `schedule` is any schedule text that a job file takes, such as `"0 9 * * MON"` or `"every 15m"`. Returns up to
    `count` datetimes in `timezone`, all strictly later than `after` (default: now). A naive `after` is read in
    `timezone`, which defaults to the zone that the schedule names, or UTC. `clock_change` is as in a job file. `name`
    is the job's; without it, a schedule with `H` warns. Raises ValueError if any of these is invalid.
    """
    rule = ClockChange.model_validate(clock_change or {}).rule
    timetable = schedules.Timetable.build(schedule, timezone=timezone, clock_change=rule, seed=name)
    if timetable.lacks_name:
        warnings.warn(timetable.describe(), stacklevel=2)
    start = schedules.parse_instant(after or datetime.now(UTC), timetable.zone)
    return schedules.Preview.of(timetable, start, count).slots
