"""Test jobs in the test's own process, without a broker.

`run_executor` executes one run, and `simulate` lists or executes a scheduler's slots over a range of time. They need no
database or settings, so overlap, locks, expiry and misfires do not apply. `capture_enqueued` is for Django's tests: it
lists and executes the runs in the test's database. `start_workflow` executes a workflow in that database, or else in
one of its own. All take user code through the same steps as a worker does.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from steadybeat.executors.context import key_of_slot
from steadybeat.executors.contract import NO_HOOKS, Executor
from steadybeat.executors.history import GivenHistory, Saved
from steadybeat.executors.jobs.spec import parse_job
from steadybeat.executors.outcome import NotWholeError, Status, whole_value
from steadybeat.executors.pools.future import DeadlockError
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime import in_process
from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.executors.scheduler.bodies import settings_from
from steadybeat.executors.scheduler.scheduler import Scheduler
from steadybeat.executors.scheduler.service import configured, shut_down, start_up
from steadybeat.executors.scheduler.task import DeclaredJob
from steadybeat.schedules import Kind, parse_duration, parse_instant

if TYPE_CHECKING:
    from steadybeat.tasks.testing.worker import Worker
    from steadybeat.tasks.testing.workflows import Driver

__all__ = [
    "Enqueued",
    "RunResult",
    "SimulatedRun",
    "StartedWorkflow",
    "WaitingRun",
    "capture_enqueued",
    "run_executor",
    "simulate",
    "start_workflow",
]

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


@dataclass(frozen=True)
class WaitingRun:
    """A run that has not started, as `Enqueued.waiting` lists it."""

    id: str
    """The `id` of what `enqueue` returned. A retry has its own."""
    job: str
    """The name of its job."""
    settings: dict[str, Any]
    """The settings that were given for this run, as JSON data, without those of its job."""
    key: str | None
    """Its key, as text."""
    due_at: datetime
    """The earliest time at which it may start."""
    delay: timedelta
    """The time from when it was first enqueued to `due_at`."""
    priority: int
    """Its priority."""
    attempt: int
    """1, or more for a retry."""


class Enqueued:
    """The runs in a test's database, and a stand-in for the worker that would execute them. See `capture_enqueued`."""

    def __init__(self, worker: "Worker") -> None:
        self._worker = worker

    @property
    def waiting(self) -> list[WaitingRun]:
        """The runs that wait now, oldest first, including any from before the `with` block."""
        return [
            WaitingRun(
                id=str(run.id),
                job=run.job.label,
                settings=run.parameters or {},
                key=run.key,
                due_at=run.ready_at,
                delay=run.ready_at - run.created_at,
                priority=run.enqueue_priority,
                attempt=run.attempt,
            )
            for run in self._worker.waiting()
        ]

    def run(self, *, advance: str | float | timedelta = 0, delayed: bool = False) -> list[RunResult]:
        """Execute the runs that are due, and those that they enqueue. Returns a result for each attempt, in order.

        A body that raises gives a failed result, so assert on `status`.

        Args:
            advance: Let this much time pass, such as `"3d"`, and execute runs and retries as they come due.
            delayed: Let time pass until every delayed run and retry has been executed.

        Raises:
            RuntimeError: The runs have led to over 1,000 more.
        """
        from steadybeat.tasks.testing import detection, futures

        if delayed and advance:
            raise ValueError("give only one of advance and delayed")
        if detection.is_in_callers_transaction():
            raise DeadlockError("a run cannot start before its transaction commits; call run() after the transaction")
        results = self._worker.work(None if delayed else parse_duration(advance))
        futures.resolve_ended()
        return results

    def clear(self) -> None:
        """Cancel the runs that wait, such as those that the test's fixtures have enqueued."""
        with self._worker.in_charge():
            self._worker.cancel_all()


@contextmanager
def capture_enqueued() -> Iterator[Enqueued]:
    """Look at the runs that a Django test enqueues, and execute them on its own connection.

    ```python
    with capture_enqueued() as enqueued:
        client.post("/orders/")
        assert [run.job for run in enqueued.waiting] == ["send-receipt"]
        assert [result.status for result in enqueued.run()] == ["succeeded"]
    ```

    The time that `run` lets pass counts for Steadybeat until the block ends. `timezone.now()` stays real.

    Raises:
        RuntimeError: Neither Django's test runner nor pytest-django is running, so the database may be a real one.
    """
    from django.apps import apps

    if apps.ready:
        from steadybeat.tasks.testing import detection, worker  # These need Django to be set up.
    if not (apps.ready and detection.is_under_test()):
        raise RuntimeError('capture_enqueued needs a test database; use pytest-django or "manage.py test"')
    stand_in = worker.Worker.current or worker.Worker()
    with stand_in.in_charge():
        yield Enqueued(stand_in)


class StartedWorkflow:
    """A workflow's run in a test. See `start_workflow`.

    After each method it has gone on until it has ended, or waits for an event, a job or an approval.
    """

    def __init__(self, driver: "Driver") -> None:
        self._driver = driver

    def __repr__(self) -> str:
        return f"<{self._driver.summary()}>"

    @property
    def status(self) -> Status:
        """That of its latest attempt: `"running"` while it waits."""
        return Status(self._driver.latest().status)

    @property
    def result(self) -> RunResult:
        """How its latest attempt ended. Raises DeadlockError, which says what it waits for, if that has not ended."""
        return self._driver.result()

    @property
    def steps(self) -> dict[str, RunResult]:
        """The latest attempt of each step, by name. One that waits, or has not been reached, is `"queued"`."""
        return self._driver.steps()

    @property
    def waiting(self) -> dict[str, str]:
        """What each step that has been reached and has not ended waits for, by name."""
        return self._driver.waiting()

    def send_event(self, name: str, payload: Any = None) -> None:
        """Send an event, as `steadybeat.send_event` does."""
        self._driver.send_event(name, payload)

    def succeed_job(self, name: str, output: Any = None) -> None:
        """Record a success of a job that a step waits for, without executing it."""
        self._driver.succeed_job(name, _as_stored("output", {name: output})[name])

    def approve(self, step: str, *, by: str = "approver", note: str = "") -> None:
        """Approve a step that waits for it. `by` counts as a member of its group."""
        self._driver.answer(step, by, note, refuse=False)

    def refuse(self, step: str, *, by: str = "approver", note: str = "") -> None:
        """Refuse an approval, which fails its step."""
        self._driver.answer(step, by, note, refuse=True)

    def advance(self, length: str | float | timedelta) -> None:
        """Let this much time pass, such as `"8h"`, so that waits time out."""
        self._driver.advance(parse_duration(length))

    def cancel(self) -> None:
        """Cancel it, as `steadybeat cancel` does."""
        self._driver.cancel()

    def again(self, *, from_step: str | None = None, everything: bool = False) -> None:
        """Repeat the steps and parts that did not succeed, as `steadybeat again` does with `--from` and `--all`."""
        self._driver.again(from_step, everything)

    def mark(self, step: str, *, note: str = "marked by the test", output: Any = None) -> None:
        """Count a step as succeeded and go on from there, as `steadybeat mark` does."""
        self._driver.mark(step, note, output)


@contextmanager
def start_workflow(
    source: Scheduler | type[Scheduler] | str | PathLike[str],
    name: str,
    *,
    executors: Iterable[object] = (),
    parameters: Mapping[str, Any] | None = None,
    scheduled_for: str | date | None = None,
    outputs: Mapping[str, Any] | None = None,
) -> Iterator[StartedWorkflow]:
    """Execute a workflow until it has ended, or waits for an answer from the test.

    ```python
    with start_workflow(Books, "close", scheduled_for="2026-12-31") as close:
        close.approve("signoff")
        assert close.result.status == "succeeded"
    ```

    Sleeps, polls and retries take no time. Under Django's tests it uses their database, and otherwise one in memory.

    Args:
        source: A scheduler or its class, or the path of a job file.
        name: The workflow's name there.
        executors: The executors that the steps name, or their modules. They replace loaded ones of their types.
        parameters: Settings for this run alone, as `enqueue` takes them.
        scheduled_for: The time that the run is for, as `run_executor` takes it. The default is now.
        outputs: For a workflow with `schedule: after NAME`, that job's output under NAME.

    Raises:
        ValueError: The workflow or the parameters are invalid.
    """
    from steadybeat.tasks.testing import scratch_ledger

    with scratch_ledger.unless_under_test():
        from steadybeat.tasks.testing import sources, worker, workflows  # These need Django to be set up.

        stand_in = worker.Worker.current or worker.Worker()
        with stand_in.in_charge(), sources.loaded(source, name, executors) as job:
            time = parse_instant(scheduled_for, job.zone) if scheduled_for else None
            yield StartedWorkflow(workflows.Driver(stand_in, job, parameters, time, _as_stored("output", outputs)))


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
    saved = {(key, name): Saved(value) for name, value in _as_stored("checkpoint", checkpoints).items()}
    history = GivenHistory(last_success_at, _as_stored("output", outputs), saved)
    is_step = outputs is not None
    return next(in_process.attempts(executor, spec, NO_HOOKS, slot, attempt, history, parameters, is_step=is_step))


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


def _as_stored(kind: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    stored = {}
    for name, value in (given or {}).items():
        try:
            stored[name] = whole_value(value)
        except NotWholeError as problem:
            raise ValueError(f'the {kind} "{name}" {problem}') from None
    return stored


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
