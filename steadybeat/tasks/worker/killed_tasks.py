"""Records the tasks whose end only the worker's main process sees: killed, timed out, revoked, expired or unknown."""

import logging
import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from celery import signals
from celery.exceptions import TimeLimitExceeded, WorkerLostError
from kombu.utils.functional import maybe_list

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger.db import database
from steadybeat.ledger.follow_on import next_run
from steadybeat.ledger.runs import gate, leases, plain_tasks
from steadybeat.ledger.upkeep import batches, reaping
from steadybeat.tasks.broker import messages
from steadybeat.tasks.compat import celery
from steadybeat.tasks.execution import subprocesses
from steadybeat.tasks.execution.active_run import TERMINATED
from steadybeat.tasks.execution.isolation import process_table
from steadybeat.tasks.execution.run_monitor import KILL_AFTER_SECONDS
from steadybeat.tasks.plain import identity
from steadybeat.tasks.worker import shutdown

logger = logging.getLogger(__name__)

SCAN_SECONDS = 2
_REVOKED = {False: "revoked through Celery", True: TERMINATED}


class _KilledTask(NamedTuple):
    task_id: uuid.UUID
    outcome: Outcome
    had_started: bool
    noticed_at: float


class KilledTasks:
    """Queues each event in memory, until an upkeep thread calls `record`.

    Celery's signals fire on its event loop, which must not wait for the database.
    """

    def __init__(self, worker: str, executing: Callable[[], Mapping[int, Collection[uuid.UUID]]]) -> None:
        self._worker = worker
        self._executing = executing
        self._pending: deque[_KilledTask] = deque()
        self._revokes: deque[Callable[[], None]] = deque()
        self._main_pid = os.getpid()
        self._next_scan = 0.0
        signals.task_failure.connect(self._on_failure)
        signals.task_revoked.connect(self._on_revoked)
        signals.task_unknown.connect(self._on_unknown)
        celery.on_hard_time_limit(lambda request, seconds: self._on_time_limit(request.id, seconds))
        celery.on_lost_process(lambda request, error: self._on_failure(request.id, error))
        # Celery has no signal for a revoke until the message arrives.
        celery.wrap_revoke_command(self._on_revoke_command)

    def record(self) -> None:
        # Scanning every process ten times a second would keep an idle worker busy.
        if self._pending or process_table.has_deferred_reports() or time.monotonic() >= self._next_scan:
            self._next_scan = time.monotonic() + SCAN_SECONDS
            process_table.clean_up_dead_processes(_run_report)
        while self._revokes:
            self._revokes[0]()
            self._revokes.popleft()
        for task in list(self._pending):
            if self._record(*task):
                self._pending.remove(task)

    def _record(self, task_id: uuid.UUID, outcome: Outcome, had_started: bool, noticed_at: float) -> bool:
        """Returns False if the task's process or subprocesses are still alive, so that recording must wait."""
        elapsed = timedelta(seconds=time.monotonic() - noticed_at)
        # A later attempt may carry the same task id by now.
        survivors = [pid for pid, task_ids in self._executing().items() if task_id in task_ids]
        holders = {pid for pid, held in process_table.current_tasks().items() if held == task_id} - {
            *survivors,
            self._main_pid,
        }
        if had_started and holders:
            for pid in holders if elapsed.total_seconds() >= KILL_AFTER_SECONDS else ():
                subprocesses.kill(pid)
            return False
        before = database.now() - elapsed
        if had_started and not leases.is_held_by_another(task_id, self._worker, survivors):
            for _ in range(1 + leases.count_held(task_id) // batches.BATCH):  # With `per_process` there are many.
                reaping.abandon_task(task_id, self._worker, outcome.storable(), before=before, survivors=survivors)
        if outcome.status is not Status.LOST:
            plain_tasks.end_unclaimed(task_id, outcome.storable(), before=before)
        return True

    def _on_failure(self, task_id: str, exception: BaseException, **_: Any) -> None:
        if isinstance(exception, TimeLimitExceeded):
            self._on_time_limit(task_id, exception.args[0])
        elif isinstance(exception, WorkerLostError):
            when = " while its worker was being stopped" if shutdown.has_begun() else ""
            lost = Outcome(Status.LOST, reason=f"its process died{when}: {exception}", cause=Cause.WORKER_LOST)
            self._add(task_id, lost, had_started=True)

    def _on_time_limit(self, task_id: str, seconds: float) -> None:
        failure = Outcome.of_error(f"killed at Celery's hard time limit of {seconds} s", cause=Cause.TIMEOUT)
        self._add(task_id, failure, had_started=True)

    def _on_revoked(self, request: Any, terminated: bool, expired: bool, **_: Any) -> None:
        if expired:
            self._add(request.id, gate.EXPIRED)
        else:
            revoked = Outcome(Status.CANCELLED, reason=_REVOKED[terminated], cause=Cause.REVOKED)
            self._add(request.id, revoked, had_started=terminated)

    def _on_revoke_command(self, revoke: Any, state: Any, task_id: Any, terminate: bool = False, **options: Any) -> Any:
        for run_id in filter(None, map(messages.ledger_id, maybe_list(task_id) or ())):
            self._revokes.append(partial(next_run.revoke, run_id, _REVOKED[bool(terminate)], terminate=terminate))
        return revoke(state, task_id, terminate, **options)

    def _on_unknown(self, name: str, id: str, message: Any, **_: Any) -> None:
        if identity.is_recorded(message.headers or {}):
            self._add(
                id, Outcome.of_error(f'worker {self._worker} has no Celery task "{name}"', cause=Cause.MISSING_CODE)
            )

    def _add(self, task_id: str, outcome: Outcome, *, had_started: bool = False) -> None:
        if os.getpid() == self._main_pid and (parsed := messages.ledger_id(task_id)):
            self._pending.append(_KilledTask(parsed, outcome, had_started, time.monotonic()))


def _run_report(report: process_table.Report) -> None:
    try:
        report()
    except database.OUTAGES:
        raise
    except Exception:  # One failure must not block the other reports. The run ends when its lease expires.
        logger.exception("The outcome of a stopped run could not be recorded")
