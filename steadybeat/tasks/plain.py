"""Records plain Celery tasks from inside the process that executes them."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial, wraps
from typing import Any

from celery import Celery, signals, states
from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded
from kombu.utils.json import dumps

from steadybeat.executors.capture import capturing
from steadybeat.executors.exits import CleanExit, guarding_exits
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.runner import Runner
from steadybeat.ledger import database, plain_tasks
from steadybeat.ledger.claiming import Claim, Claimant
from steadybeat.ledger.models.run import UNKNOWN_ARGUMENTS
from steadybeat.ledger.outbox import Parcel
from steadybeat.tasks import escort, execution, follow_on, plain_call, sentry
from steadybeat.tasks.attendance import Attendance
from steadybeat.tasks.isolation import pool_process, scope

LEASE_POLL_SECONDS = 0.25
_ATTEMPT = "_steadybeat_attempt"


class TaskExited(Exception):
    """A task called `sys.exit` with a code other than 0. Celery would take that for the loss of its process."""


@dataclass
class _Attempt:
    attendance: Attendance
    runner: Runner
    whole: ExitStack = field(default_factory=ExitStack)
    body: ExitStack = field(default_factory=ExitStack)
    outcome: Outcome | None = None
    is_in_body: bool = False


def watch_tasks(app: Celery) -> None:
    """Have every task claim its run first. Only `before_start` can keep a body from executing."""
    for name, task in app.tasks.items():
        if not name.startswith("steadybeat."):
            type(task).before_start = _claiming_first(type(task).before_start)  # type: ignore[method-assign]
            task.run = _guarding_exits(task, task.run)  # type: ignore[method-assign]


def _claiming_first(before_start: Any) -> Any:
    @wraps(before_start)
    def claim_then_start(task: Any, task_id: str, args: Any, kwargs: Any) -> Any:
        request = task.request
        if not request.is_eager and _ATTEMPT not in vars(request):
            setattr(request, _ATTEMPT, None)
            scope.plain_task_begins()
            if plain_call.is_recorded(request):
                _begin(request)
        return before_start(task, task_id, args, kwargs)

    return claim_then_start


def _guarding_exits(task: Any, run: Any) -> Any:
    @wraps(run)
    def run_guarded(*args: Any, **kwargs: Any) -> Any:
        if not (attempt := _attempt_of(task)) or attempt.is_in_body:
            return run(*args, **kwargs)
        attempt.is_in_body = True
        try:
            return guarding_exits(partial(run, *args, **kwargs))
        except CleanExit:
            return None
        except SystemExit as error:
            if type(error) is not SystemExit or pool_process.is_being_terminated():
                raise
            attempt.outcome = Outcome.of_error(error)
            raise TaskExited(error.code) from error

    return run_guarded


def _begin(request: Any) -> None:
    try:
        claim = _claim(request)
    except plain_tasks.UnrecordedError:
        if request.get(plain_call.AWAITED_HEADER):
            raise Ignore from None
        return  # Nobody waited for it, so its pruned record says nothing about whether it has run.
    sentry.run_began(claim)
    # Celery's own way to interrupt a task, which its tasks may already handle.
    attendance = Attendance(claim, interruption=lambda outcome: SoftTimeLimitExceeded(outcome.reason))
    attempt = _Attempt(attendance, Runner(attendance.run, execution.hooks_of(claim.job), attendance.interruptible))
    setattr(request, _ATTEMPT, attempt)
    attempt.whole.enter_context(escort.escorted(attendance))
    attempt.whole.enter_context(scope.contained(attendance))
    attempt.outcome = attempt.runner.begin()
    if attempt.outcome:
        raise attempt.outcome.exception if isinstance(attempt.outcome.exception, Exception) else Ignore()
    attempt.body.enter_context(capturing(attempt.runner.run))
    attempt.body.enter_context(attendance.interruptible())


def _claim(request: Any) -> Claim:
    claimant = Claimant(request.hostname, os.getpid(), execution.hooks_lacking)
    take = partial(plain_tasks.claim_task, uuid.UUID(request.id), request.retries, _arguments(request), claimant)
    first_seen = None
    while True:
        try:
            claim = database.persistently(take, purpose="claim a task")
            break
        except plain_tasks.StillRunningError as rival:
            # With late acks this may be the redelivery of an attempt that died, which must not be dropped.
            first_seen = first_seen or rival.run.due_at
            if rival.run.due_at > first_seen:
                raise Ignore from None
            time.sleep(LEASE_POLL_SECONDS)
    if claim is None:
        raise Ignore
    return claim


def _arguments(request: Any) -> str | None:
    """A retry may carry other arguments than its job, and must keep them if it has to wait."""
    return _as_json(request.args, request.kwargs) if request.retries else None


def _as_json(args: Any, kwargs: Any) -> str:
    try:
        return dumps([args, kwargs])
    except (TypeError, ValueError):
        return UNKNOWN_ARGUMENTS


def _attempt_of(task: Any) -> _Attempt | None:
    return getattr(task.request, _ATTEMPT, None)


@signals.task_failure.connect
def _keep_the_traceback(sender: Any, exception: BaseException, **_: Any) -> None:
    # By the time of task_postrun, Celery has cleared its frames.
    if attempt := _attempt_of(sender):
        attempt.body.close()
        attempt.outcome = attempt.outcome or Outcome.of_error(exception)


@signals.task_postrun.connect
def _end(task: Any, state: str | None, retval: Any, **_: Any) -> None:
    if attempt := _attempt_of(task):
        _record(task, attempt, state, retval)
    if _ATTEMPT in vars(task.request):
        scope.plain_task_has_ended()


def _record(task: Any, attempt: _Attempt, state: str | None, retval: Any) -> None:
    attempt.body.close()
    attendance, claimed = attempt.attendance, attempt.attendance.claim.run
    if state is None:
        # The process is being ended, and the main process records why.
        attempt.whole.close()
        scope.leave_last_notes(attendance)
        return
    with attempt.whole:
        outcome = attendance.judged((attempt.outcome or _outcome_of(state, retval)).storable())
        attempt.runner.end(outcome)
    lines, progress = attendance.close()
    report: Callable[[], tuple[Claim | None, list[Parcel]] | None]
    again = partial(plain_tasks.report_retry, claimed, outcome, lines)
    if isinstance(retval, Retry):
        call = vars(retval)["sig"]
        arguments = _as_json(call.args, call.kwargs) if call else UNKNOWN_ARGUMENTS
        report = partial(again, retries=claimed.retries + 1, wait=_wait_of(retval), arguments=arguments)
    elif isinstance(retval, Reject) and vars(retval)["requeue"]:
        report = partial(again, retries=claimed.retries, wait=timedelta(), arguments=_arguments(task.request))
    else:
        report = partial(execution.report_run, attendance.claim, outcome, lines, progress)
    with sentry.explaining(attempt.runner.run, outcome):
        freed = scope.record(attendance, report)
    follow_on.send(task.app, freed[1] if freed else [])
    follow_on.give_others_a_turn(task.app, attendance.claim)


def _outcome_of(state: str, retval: Any) -> Outcome:
    if state == states.SUCCESS:
        return Outcome(Status.SUCCEEDED, retval)
    if state == states.IGNORED:
        return Outcome(Status.SUCCEEDED, reason="the task ended with Ignore, or was replaced")
    return Outcome.of_error(getattr(retval, "exc", None) or retval)


def _wait_of(retry: Any) -> timedelta:
    if isinstance(retry.when, datetime):
        return max(retry.when.astimezone(UTC) - datetime.now(UTC), timedelta())
    return timedelta(seconds=retry.when or 0)
