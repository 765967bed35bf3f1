"""Gives each message under a recorded task's id an identity of its own, and notes those that are published."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import current_app, signals
from celery.app.task import Context
from kombu.utils.json import dumps, loads

from steadybeat.ledger.models.run import UNKNOWN_ARGUMENTS
from steadybeat.ledger.runs.plain_tasks import Message
from steadybeat.tasks.plain import routing

RECORDED_HEADER = "steadybeat_task_id"
"""The id of a task in the ledger. A message with another id is a step towards that task's replacement."""
AWAITED_HEADER = "steadybeat_awaited"
"""Its run stays on record until a worker has reported on it, so without a record the message is a repeat."""
IDENTITY_HEADER = "steadybeat_message"
FOLLOWS_HEADER = "steadybeat_follows"
UNSENT_HEADER = "steadybeat_unsent"
"""The identity is meant for a message that has yet to be published, and was not copied from an earlier one."""
_FIRST = ":0"


@dataclass
class Sending:
    """What is published under one task's id, by beat or by the task itself."""

    task_id: str
    sender: str = ""
    """The identity of the message that is being executed."""
    headers: Mapping[str, Any] = field(default_factory=dict)
    """Those that beat gives its message, whatever the task's class does with them."""
    sent: list[Message] = field(default_factory=list)
    has_sent_others: bool = False
    replacement: Message | None = None
    pending: Message | None = None


_sending: ContextVar[Sending | None] = ContextVar("steadybeat_sending", default=None)


@contextmanager
def watching(sending: Sending) -> Iterator[Sending]:
    token = _sending.set(sending)
    try:
        yield sending
    finally:
        _sending.reset(token)


def is_recorded(request: Any) -> bool:
    """Whether a task's context, or its message's headers, belong to a plain task in the ledger."""
    return request.get(RECORDED_HEADER) is not None and request.get(RECORDED_HEADER) == request.get("id")


def headers_of(task_id: object, message: Message, *, is_awaited: bool) -> dict[str, Any]:
    headers = {RECORDED_HEADER: str(task_id), IDENTITY_HEADER: message.identity, AWAITED_HEADER: is_awaited}
    return headers | ({FOLLOWS_HEADER: message.follows} if message.follows else {})


def delivered(task: Any) -> Message:
    """The message that a task is about to execute."""
    request = task.request
    identity, follows = request.get(IDENTITY_HEADER) or _FIRST, request.get(FOLLOWS_HEADER) or ""
    if Message(identity).retries != request.retries:  # A worker without Steadybeat retried it, and kept its headers.
        identity, follows = f"{identity.rpartition(':')[0]}:{request.retries}", identity
    request.headers[IDENTITY_HEADER] = identity
    request.headers.pop(UNSENT_HEADER, None)
    if not follows:
        return Message(identity)
    route = request.delivery_info or {}
    queue = routing.only(routing.queues_behind(task.app, route.get("exchange"), route.get("routing_key") or ""))
    return Message(identity, follows, _stored_call(task.name, request), queue, int(route.get("priority") or 0))


def watch_of(task_id: str | None) -> Sending | None:
    return sending if (sending := _sending.get()) and sending.task_id == task_id else None


@signals.before_task_publish.connect
def _identify(
    sender: str, body: Any, exchange: Any, routing_key: str, headers: dict[str, Any], properties: Any, **_: Any
) -> None:
    if not ((sending := watch_of(headers.get("id"))) or is_recorded(headers)):
        return
    has_identity = headers.pop(UNSENT_HEADER, False)
    if sending and sending.headers:
        headers.update(sending.headers)
    elif not has_identity:
        follows = sending.sender if sending else headers.get(IDENTITY_HEADER, _FIRST)
        message = Message(f"{uuid.uuid4().hex}:{headers['retries']}", follows)
        headers.update(headers_of(headers["id"], message, is_awaited=bool(sending)))
    if sending:
        sending.pending = Message(
            headers[IDENTITY_HEADER],
            sending.sender,
            _stored_call(sender, _request_of(headers, body, properties)) if sending.sender else None,
            routing.only(routing.queues_behind(current_app, exchange, routing_key or "")),
            int(properties.get("priority") or 0),
            _time_until(headers["eta"]),
        )


@signals.after_task_publish.connect
def _note(headers: dict[str, Any], **_: Any) -> None:
    if sending := _sending.get():
        if headers.get("id") == sending.task_id and sending.pending:
            sending.sent.append(sending.pending)
        else:
            sending.has_sent_others = True


def _request_of(headers: dict[str, Any], body: Any, properties: dict[str, Any]) -> Context:
    args, kwargs, canvas = body
    return Context({**headers, **canvas, "reply_to": properties.get("reply_to")}, args=args, kwargs=kwargs)


def _stored_call(name: str, request: Any) -> str:
    """Lets beat send the message again, should it have to wait or get lost."""
    arguments = [list(request.args), request.kwargs]
    options = {key: value for key, value in request.as_execution_options().items() if value is not None}
    serializer = getattr(current_app.tasks.get(name), "serializer", current_app.conf.task_serializer)
    try:
        text = dumps([*arguments, name, options])
        return text if serializer == "json" or loads(text)[:2] == arguments else UNKNOWN_ARGUMENTS
    except (TypeError, ValueError):
        return UNKNOWN_ARGUMENTS


def _time_until(eta: str | None) -> timedelta:
    if not eta:
        return timedelta()
    at = datetime.fromisoformat(eta)
    return max(at.replace(tzinfo=at.tzinfo or UTC) - datetime.now(UTC), timedelta())
