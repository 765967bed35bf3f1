"""Executes a workflow, whose waits and approvals the test answers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any

from steadybeat.executors.outcome import Status
from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.executors.scheduler.scheduler import Scheduler
from steadybeat.schedules import parse_duration, parse_instant
from steadybeat.testing.stored_values import as_stored

if TYPE_CHECKING:
    from steadybeat.tasks.testing.workflows import Driver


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
        self._driver.succeed_job(name, as_stored("output", {name: output})[name])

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
            yield StartedWorkflow(workflows.Driver(stand_in, job, parameters, time, as_stored("output", outputs)))
