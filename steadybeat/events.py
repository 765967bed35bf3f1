"""Sends events to workflows from application code. Importing this module needs no settings."""

from typing import Any

from asgiref.sync import sync_to_async

from steadybeat.enqueuing import Key, set_up


def send_event(name: str, payload: Any = None, *, key: Key | None = None) -> None:
    """Store an event for the steps with `wait_for: {event: NAME}`, in the caller's transaction if there is one.

    It serves one run of each workflow that waits for it, now or within 30 days. `payload` becomes the step's output,
    and may have 256 KB as JSON. A second call with the same `name` and `key` stores nothing. Raises ValueError if the
    name or the payload is invalid, and RefusedError if the key was used for another payload.
    """
    set_up()
    from steadybeat.ledger.enqueued import adding
    from steadybeat.ledger.workflows import events
    from steadybeat.tasks.enqueuing.options import parse_key

    text = "" if key is None else parse_key(key)
    adding.begin_writing()
    events.send(name, payload, idempotency_key=text)


async def asend_event(name: str, payload: Any = None, *, key: Key | None = None) -> None:
    """`send_event` for async code."""
    await sync_to_async(send_event)(name, payload, key=key)
