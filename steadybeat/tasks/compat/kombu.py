"""kombu's private and version-bound names."""

import math
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from queue import Empty
from typing import Any

from kombu import exceptions, serialization
from kombu.transport import virtual
from kombu.utils.json import loads

from steadybeat.tasks.compat.required_names import require, require_members

_HAS_BATCHES = hasattr(exceptions, "BatchPublishError")  # From 5.7.
BATCH_ERRORS: tuple[type[Exception], ...] = (vars(exceptions)["BatchPublishError"],) if _HAS_BATCHES else ()

_NAMES = {
    "kombu:Consumer": "_receive_callback",
    # The file broker overrides or calls these. If kombu renamed one, the override would silently never be called.
    "kombu.transport.virtual:Channel": (
        "_get _has_queue _inplace_augment_message _lookup _new_queue _purge _restore _size"
    ),
    "kombu.transport.virtual:QoS": "can_consume can_consume_max_estimate",
    "kombu.transport.virtual:Transport": "_deliver implements",
}
_NAMES_OF_DRIVERS = {
    "redis": {
        "kombu.transport.redis:Channel": (
            "_brpop_read _brpop_start _do_restore_message _in_poll _q_for_pri ack_emulation active_queues "
            "conn_or_acquire global_keyprefix"
        ),
        "kombu.transport.redis:QoS": "ack append reject restore_by_tag restore_visible unacked_index_key unacked_key",
    },
    "sqs": {"kombu.transport.SQS:Channel": "_update_queue_cache canonical_queue_name predefined_queues"},
}


def check() -> None:
    _require_all(_NAMES)
    require("kombu", "kombu.serialization:registry.name_to_type", "kombu.serialization:registry.type_to_name")
    require_members("kombu", "kombu:Consumer", "_active_tags")
    require_members("kombu", "kombu.transport.virtual:Message", "_raw")
    require_members("kombu", "kombu.transport.virtual:QoS", "_delivered", "_dirty", "prefetch_count")


def check_driver(driver_type: str) -> None:
    """Separate from `check`, because a transport can be imported only if its client library is installed."""
    _require_all(_NAMES_OF_DRIVERS.get(driver_type, {}))
    if driver_type == "sqs":
        require_members("kombu", "kombu.transport.SQS:Channel", "_queue_cache", "_predefined_queue_clients")


def batch(producer: Any) -> AbstractContextManager[object]:
    """Publishes in one round trip, where the release and the transport can."""
    return producer.batch() if _HAS_BATCHES else nullcontext()


def size(channel: Any, queue: str) -> int | None:
    """The size of a virtual transport's queue, or None if the transport inherits the `_size` that always returns 0."""
    base: Any = virtual.Channel
    return None if type(channel)._size is base._size else int(channel._size(queue))


def sqs_has_queue(channel: Any, queue: str) -> bool:
    """Declaring a queue, even passively, or asking for its size would create it."""
    name = channel.canonical_queue_name(queue)
    if name not in channel._queue_cache:
        channel._update_queue_cache(name)
    return name in channel._queue_cache


def sqs_unshare_clients(channel: Any) -> None:
    """kombu 5.5 shares SQS clients across the process, so every channel would get the first channel's timeouts."""
    vars(channel)["_predefined_queue_clients"] = {}


def serializer_for(content_type_or_name: str) -> tuple[str, str | None]:
    """The serializer's name and, if it is registered, its content type."""
    registry = vars(serialization)["registry"]
    name = registry.type_to_name.get(content_type_or_name, content_type_or_name)
    return name, registry.name_to_type.get(name)


def restore(channel: Any, message: Any) -> None:
    """Put a message back into a virtual transport's queue."""
    channel._restore(message)


def room_to_prefetch(channel: Any) -> int:
    """In a virtual transport. Below zero if more messages are unacknowledged than the prefetch count."""
    qos = channel.qos
    return int(qos.prefetch_count - len(qos._delivered) + len(qos._dirty))


def prefetch_more(channel: Any, count: Callable[[], int]) -> None:
    """In a virtual transport, whose own count Celery may set at any time."""
    can_consume = channel.qos.can_consume
    channel.qos.can_consume = lambda: can_consume() or ((more := count()) and room_to_prefetch(channel) + more > 0)


def redis_first_list(channel: Any, queue: str) -> str:
    """The key of the queue's messages with the highest priority, which is the default."""
    return str(channel._q_for_pri(queue, 0))


def redis_deliver(channel: Any, queue: str, stored: bytes) -> None:
    channel.connection._deliver(loads(stored), queue)


def redis_restore(channel: Any, message: Any, client: Any = None, *, at_the_back: bool = False) -> None:
    route = message.delivery_info["exchange"], message.delivery_info["routing_key"]
    with channel.conn_or_acquire(client) as acquired, acquired.pipeline() as pipe:
        channel._do_restore_message(message._raw, *route, pipe, at_the_back)
        pipe.execute()  # Errors of the call above are only logged.


def redis_poll_unless(channel: Any, is_paused: Callable[[], bool]) -> None:
    start_poll = channel._brpop_start
    can_consume = channel.qos.can_consume
    channel._brpop_start = lambda *args, **kwargs: None if is_paused() else start_poll(*args, **kwargs)
    # The reply to a pending BRPOP must still be read, or its message would wait in the socket.
    channel.qos.can_consume = lambda: can_consume() or bool(channel._in_poll)


def redis_time_out_polls(channel: Any) -> None:
    """Before 5.7, a BRPOP waits forever if the server freezes or its machine dies."""
    wait = getattr(channel, "brpop_timeout", 1)
    if hasattr(channel, "_brpop_sent_at") or not (wait and channel.health_check_interval):
        return
    start_poll = channel._brpop_start
    can_consume = channel.qos.can_consume
    deadline = math.inf

    def start_poll_with_deadline(*args: Any, **kwargs: Any) -> None:
        nonlocal deadline
        deadline = time.monotonic() + wait + channel.health_check_interval
        start_poll(*args, **kwargs)

    def can_consume_unless_timed_out() -> Any:  # The event loop calls this on every iteration.
        if (connection := channel._in_poll) and time.monotonic() > deadline and not connection.can_read():
            connection.disconnect()
            raise ConnectionError("Redis does not answer")
        return can_consume()

    channel._brpop_start = start_poll_with_deadline
    channel.qos.can_consume = can_consume_unless_timed_out


def redis_finish_poll(channel: Any) -> None:
    if channel._in_poll:
        with suppress(Empty):
            channel._brpop_read()


def consumer_tags(consumer: Any) -> Collection[str]:
    """The tags of the queues that the consumer is consuming from now."""
    return list(consumer._active_tags.values())


def deliver(consumer: Any, raw_message: Any) -> None:
    """Deliver a fetched message to the consumer as if the broker had pushed it."""
    consumer._receive_callback(raw_message)


def _require_all(names: dict[str, str]) -> None:
    require("kombu", *(f"{owner}.{name}" for owner, of_owner in names.items() for name in of_owner.split()))
