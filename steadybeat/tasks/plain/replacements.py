"""Follows a recorded task into the task, chain or group that it replaces itself with.

The last task of these has the replaced one's id, and goes on with its run. The others are called steps here.
"""

import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from celery import signals as celery_signals
from django.dispatch import receiver

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger.db import database
from steadybeat.ledger.models.run import UNKNOWN_ARGUMENTS
from steadybeat.ledger.runs import plain_tasks
from steadybeat.ledger.runs.plain_tasks import REPLACEMENT_PREFIX, Message
from steadybeat.tasks import lifecycle
from steadybeat.tasks.plain import identity
from steadybeat.tasks.upkeep import Upkeep

POLL_SECONDS = 0.02
"""While the replaced task has yet to report."""

_received_steps: WeakValueDictionary[str, Any] = WeakValueDictionary()
_unrecorded: deque[Callable[[], bool]] = deque()
"""The worker's event loop must not wait for the database, so it leaves these to an upkeep thread."""
_main_process: set[int] = set()


def mark(request: Any, signature: Any) -> None:
    """Which task of a canvas comes last is settled only when it is sent, so all get the headers."""
    if _is_step(request):
        task_id, replacement = _awaited_by(request)
    elif sending := identity.watch_of(request.id):
        fresh = Message(f"{REPLACEMENT_PREFIX}{uuid.uuid4().hex}:0", sending.sender, UNKNOWN_ARGUMENTS)
        task_id, replacement = request.id, sending.replacement or fresh
        sending.replacement = replacement
    else:
        return
    headers = identity.headers_of(task_id, replacement, is_awaited=True) | {identity.UNSENT_HEADER: True}
    for task in _tasks_of(signature):
        task["options"]["headers"] = (task["options"].get("headers") or {}) | headers


def _tasks_of(canvas: Any) -> Iterator[Any]:
    if not isinstance(canvas, Mapping):
        for member in canvas or ():
            yield from _tasks_of(member)
    elif canvas.get("subtask_type") in ("chain", "group", "chord"):
        yield from _tasks_of([canvas["kwargs"].get(key) for key in ("tasks", "header", "body")])
    else:
        yield canvas


def _is_step(request: Any) -> bool:
    return bool(request.get(identity.UNSENT_HEADER)) and not identity.is_recorded(request)


def _awaited_by(step: Any) -> tuple[uuid.UUID, Message]:
    message = Message(step.get(identity.IDENTITY_HEADER), step.get(identity.FOLLOWS_HEADER))
    return uuid.UUID(step.get(identity.RECORDED_HEADER)), message


def _ending(step: Any, outcome: Outcome) -> Callable[[], bool]:
    named = replace(outcome, reason=f"{step.get('task')}: {outcome.reason}").storable()
    return partial(plain_tasks.end_replacement, *_awaited_by(step), named)


@celery_signals.task_failure.connect
def _on_failure(sender: Any, task_id: str, exception: BaseException, **_: Any) -> None:
    if os.getpid() in _main_process:  # As when the step's process was killed.
        if request := _received_steps.get(task_id):
            _unrecorded.append(_ending(request.request_dict, Outcome.of_error(exception)))
    elif _is_step(sender.request):
        end = _ending(sender.request, Outcome.of_error(exception))
        while not database.with_retries(end, purpose="record an outcome"):
            time.sleep(POLL_SECONDS)


@celery_signals.task_received.connect
def _on_received(request: Any, **_: Any) -> None:
    if _is_step(request.request_dict):
        _received_steps[request.id] = request


@celery_signals.task_revoked.connect
def _on_revoked(request: Any, expired: bool, **_: Any) -> None:
    if _is_step(request):
        outcome = Outcome.of_error("expired") if expired else Outcome(Status.CANCELLED, reason="revoked through Celery")
        _unrecorded.append(_ending(request, outcome))


@celery_signals.task_unknown.connect
def _on_unknown(message: Any, **_: Any) -> None:
    if _is_step(message.headers or {}):
        _unrecorded.append(_ending(message.headers, Outcome.of_error("its worker has no such Celery task")))


@receiver(lifecycle.worker_started)
def _record_in_upkeep(upkeep: Upkeep, **_: Any) -> None:
    _main_process.add(os.getpid())
    upkeep.every(0.25, _record_next)


def _record_next() -> bool:
    if _unrecorded and _unrecorded[0]():
        _unrecorded.popleft()
    return bool(_unrecorded)
