"""Describes a run and its retries as one `TaskResult`."""

import copy
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from steadybeat.django_tasks import arguments
from steadybeat.django_tasks.libraries import Library
from steadybeat.executors.contract import class_path
from steadybeat.executors.outcome import UNFINISHED, Cause, Outcome, Status
from steadybeat.executors.pools.future import RunFailedError
from steadybeat.ledger import queries
from steadybeat.ledger.models import Run, Trigger

EXCEPTION_CLASS = "exception_class"
"""The key in a failed run's output."""

_STATUSES = {Status.QUEUED: "READY", Status.RUNNING: "RUNNING", Status.SUCCEEDED: "SUCCESSFUL"}


class Attempt(NamedTuple):
    outcome: Outcome
    worker: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @classmethod
    def of(cls, run: Run) -> Self:
        outcome = Outcome(Status(run.status), run.output, run.reason, run.error, cause=run.cause)
        return cls(outcome, run.worker, run.started_at, run.finished_at)


def runs_in_series_of(run: Run) -> list[Run]:
    """Oldest first. A run that did not succeed may have been retried, or run again by a person."""
    is_alone = run.id == run.series and run.status in (*UNFINISHED, Status.SUCCEEDED)
    return [run] if is_alone else list(queries.attempts_of(run))


def task_as_enqueued(declared: Any, first: Run, *, queue_name: str, backend: str) -> Any:
    """Not with `Task.using`, which would refuse a queue that has since been removed from the settings."""
    task = copy.copy(declared)
    is_deferred = first.trigger == Trigger.ENQUEUED and first.ready_at > first.created_at
    changes = {"priority": first.enqueue_priority, "run_after": first.ready_at if is_deferred else None}
    for name, value in (changes | {"queue_name": queue_name, "backend": backend}).items():
        object.__setattr__(task, name, value)
    return task


def result_of(library: Library, task: Any, first: Run, attempts: Sequence[Attempt]) -> Any:
    args, kwargs = arguments.call_in(first.parameters or {})
    last = attempts[-1]
    started = [each for each in attempts if each.started_at]
    failures = [each.outcome for each in attempts if each.outcome.status not in (*UNFINISHED, Status.SUCCEEDED)]
    return library.result(
        task=task,
        id=str(first.series),
        status=library.status(_STATUSES.get(last.outcome.status, "FAILED")),
        enqueued_at=first.requested_at,
        started_at=started[0].started_at if started else None,
        last_attempted_at=started[-1].started_at if started else None,
        finished_at=last.finished_at,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[_error(library, each) for each in failures],
        worker_ids=[each.worker for each in started],
        return_value=last.outcome.output if last.outcome.status is Status.SUCCEEDED else None,
    )


def _error(library: Library, failure: Outcome) -> Any:
    raised = failure.output.get(EXCEPTION_CLASS) if isinstance(failure.output, dict) else None
    if failure.cause == Cause.ERROR and raised:
        return library.base.TaskError(exception_class_path=raised, traceback=failure.error)
    # The task raised nothing of its own: it was stopped or lost, or it never started.
    path = class_path(TimeoutError if failure.cause == Cause.TIMEOUT else RunFailedError)
    where = f"{failure.error.rstrip()}\n" if failure.error not in ("", failure.reason) else ""
    return library.base.TaskError(
        exception_class_path=path, traceback=f"{where}{path.removeprefix('builtins.')}: {failure.reason}\n"
    )
