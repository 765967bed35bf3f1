"""The ledger as Celery's result backend, so that `AsyncResult(run_id)` reads the run's own row."""

import uuid
from typing import Any

from celery import signals, states
from celery.app.task import Context
from celery.exceptions import TaskRevokedError
from django_celery_results.backends import DatabaseBackend
from django_celery_results.models import TaskResult

from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger.models import Run, Status
from steadybeat.tasks.broker import messages
from steadybeat.tasks.broker.task_states import STATES
from steadybeat.tasks.compat import celery
from steadybeat.tasks.execution.executor_run import RunFailed
from steadybeat.tasks.plain import identity

PROGRESS = "PROGRESS"


class LedgerBackend(celery.result_backend(DatabaseBackend)):  # type: ignore[misc]
    """Task ids that are not in the ledger go to django-celery-results, so groups and chords work."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Not in `wiring`, because only an app with this backend has the table that the receiver writes to.
        signals.before_task_publish.connect(_record_foreign_id, weak=False)

    def store(
        self,
        task_id: str,
        result: Any,
        status: str,
        traceback: Any = None,
        request: Any = None,
        using: Any = None,
    ) -> Any:
        # For an unknown task, Celery passes a placeholder request that has no headers.
        is_in_ledger = messages.ledger_id(task_id) and (
            not isinstance(request, Context) or identity.is_recorded(request)
        )
        if is_in_ledger and status in states.ALL_STATES:
            return result
        return super().store(task_id, result, status, traceback, request, using)

    def task_meta(self, task_id: str) -> Any:
        run_id = messages.ledger_id(task_id)
        if not (run := run_id and _run_of(run_id)):
            meta = super().task_meta(task_id)
            if run_id and not self._is_foreign_id(task_id):
                gone = RunFailed(f"there is no run {task_id} any more: it has been pruned, so its result is unknown")
                return meta | {"status": states.FAILURE, "result": gone}
            return meta
        if run.status == Status.RUNNING and run.job.is_plain_task:
            own_state = super().task_meta(task_id)
            if own_state["status"] != states.PENDING:
                return own_state
        state, result = _state_and_result(run)
        traceback = run.error if state == states.FAILURE else None
        return {
            "task_id": task_id,
            "status": state,
            "result": result,
            "traceback": traceback,
            "children": [],
            "date_done": run.finished_at,
        }

    def _is_foreign_id(self, task_id: str) -> bool:
        """Only Celery's built-in states count: a custom one such as PROGRESS may be left over from a pruned run."""
        return bool(TaskResult.objects.filter(task_id=task_id, status__in=states.ALL_STATES).exists())


def _record_foreign_id(headers: dict[str, Any], **_: Any) -> None:
    """Store a row for a caller's own UUIDv7 task id, which would otherwise look like the id of a pruned run."""
    if messages.ledger_id(headers.get("id")) and not identity.is_recorded(headers):
        TaskResult.objects.get_or_create(task_id=headers["id"], defaults={"task_name": headers.get("task")})


def _run_of(run_id: uuid.UUID) -> Run | None:
    # All attempts of a plain task share the first attempt's id as their task id. Return the latest attempt.
    attempts = Run.objects.filter(task_id=run_id, job__executor__startswith=CELERY_PREFIX)
    return attempts.order_by("attempt").last() or Run.objects.filter(pk=run_id).first()


def _state_and_result(run: Run) -> tuple[str, Any]:
    state = STATES[Status(run.status)]
    if state == states.STARTED and run.progress:
        return PROGRESS, run.progress
    if state == states.PENDING and run.task_id != run.id:
        return states.RETRY, None
    if state == states.FAILURE:
        return state, RunFailed(run.reason)
    return state, TaskRevokedError(run.reason) if state == states.REVOKED else run.output
