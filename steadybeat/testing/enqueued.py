"""Lists and executes the runs that a Django test enqueues."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from steadybeat.executors.pools.future import DeadlockError
from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.schedules import parse_duration

if TYPE_CHECKING:
    from steadybeat.tasks.testing.worker import Worker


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
