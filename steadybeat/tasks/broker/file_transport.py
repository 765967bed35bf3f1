"""The embedded broker: a file-based kombu transport that replaces kombu's own `filesystem://`.

Kombu's transport lets a worker read a half-written message, and never deletes a dead consumer's queue.
"""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import Empty
from typing import IO, Any

from kombu.transport import base, virtual
from kombu.utils.json import dumps, loads

from steadybeat.config import servers
from steadybeat.tasks.broker.file_store import QueueFolder, Store
from steadybeat.tasks.compat import celery

MIN_PAUSE = 0.001
MAX_PAUSE = 0.02
DELIVERIES_PER_POLL = 16
SWEEP_SECONDS = 2
AUTO_DELETE_SECONDS = 10
"""How long an auto-delete queue outlives its last consumer, or waits for its first."""

# Kombu's stubs leave out what a transport has to override.
_virtual: Any = virtual
_base: Any = base


class QoS(_virtual.QoS):  # type: ignore[misc]
    def can_consume(self) -> bool:
        """A worker takes no more messages than it can start, because the messages it holds are lost if it dies."""
        if not self.prefetch_count:
            return True
        running = celery.active_requests()
        return bool(self.can_consume_max_estimate() > sum(not request.task.acks_late for request in running))


class Channel(_virtual.Channel):  # type: ignore[misc]
    QoS = QoS
    supports_fanout = True

    def __init__(self, connection: "Transport", **options: Any) -> None:
        super().__init__(connection, **options)
        self._store = connection.store
        self._sweep_if_due = connection.sweep_if_due
        self._consumed: dict[str, QueueFolder] = {}
        self._leases: dict[str, IO[str]] = {}

    def prepare_queue_arguments(self, arguments: dict[str, Any], **options: Any) -> Any:
        return _base.to_rabbitmq_queue_arguments(arguments, **options)

    def queue_declare(self, queue: str = "", passive: bool = False, **options: Any) -> Any:
        # Asking for a transient queue's depth must not keep it alive.
        return super().queue_declare(queue, passive, **({} if passive else options))

    def queue_bind(self, queue: str, exchange: str = "", routing_key: str = "", **_: Any) -> None:
        exchange = exchange or "amq.direct"
        routing_key = routing_key or ""
        entry = self.typeof(exchange).prepare_bind(queue, exchange, routing_key, None)
        self._store.queue(queue).bind(exchange, routing_key, entry)

    def queue_unbind(self, queue: str, exchange: str = "", routing_key: str = "", **_: Any) -> None:
        self._store.queue(queue).unbind(exchange or "amq.direct", routing_key or "")

    def queue_delete(self, queue: str, if_unused: bool = False, if_empty: bool = False, **_: Any) -> None:
        if not (if_empty and self._size(queue)):
            self._store.queue(queue).delete()

    def get_table(self, exchange: str) -> list[Any]:
        return list(self._store.bindings(exchange))

    def basic_publish(self, message: dict[str, Any], exchange: str, routing_key: str, **_: Any) -> None:
        self._sweep_if_due()
        self._inplace_augment_message(message, exchange, routing_key)
        content = dumps(message).encode()
        for name in self._lookup(exchange, routing_key):
            queue = self._store.queue(name)
            try:
                queue.put(content)
            except FileNotFoundError:
                # With an exchange, the queue and its binding have just been deleted. Without one, the publisher named
                # this queue, so create it.
                if not exchange:
                    queue.create()
                    queue.put(content)

    def basic_consume(
        self, queue: str, no_ack: bool, callback: Callable[[Any], Any], consumer_tag: str, **options: Any
    ) -> None:
        if lease := self._store.queue(queue).keep_alive():
            self._leases[consumer_tag] = lease
        super().basic_consume(queue, no_ack, callback, consumer_tag, **options)

    def basic_cancel(self, consumer_tag: str) -> None:
        super().basic_cancel(consumer_tag)
        if lease := self._leases.pop(consumer_tag, None):
            lease.close()

    def _new_queue(self, queue: str, **options: Any) -> None:
        expires = (options.get("arguments") or {}).get("x-expires")
        if options.get("auto_delete"):
            self._store.queue(queue).expire_when_unused(AUTO_DELETE_SECONDS)
        elif expires:
            self._store.queue(queue).expire_when_unused(expires / 1000)
        else:
            self._store.queue(queue).create()

    def _has_queue(self, queue: str, **_: Any) -> bool:
        return self._store.queue(queue).exists()

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        if queue not in self._consumed:
            self._consumed[queue] = self._store.queue(queue)
        content = self._consumed[queue].take()
        if content is None:
            raise Empty
        message = loads(content)
        # A message may have copies in several queues. Each needs its own tag, to be acknowledged separately.
        message["properties"] |= {"delivery_tag": uuid.uuid4().hex, "queue": queue}
        return message

    def _restore(self, message: Any) -> None:
        content = dumps(message.serializable() | {"redelivered": True}).encode()
        with suppress(FileNotFoundError):
            self._store.queue(message.properties["queue"]).put(content, first=True)

    def _size(self, queue: str) -> int:
        return self._store.queue(queue).depth()

    def _purge(self, queue: str) -> int:
        return self._store.queue(queue).purge()


class Transport(_virtual.Transport):  # type: ignore[misc]
    """Its files are in STEADYBEAT_HOME, or in the transport option `folder`."""

    Channel = Channel
    # Without an event loop, a pool's children share one pipe, and one that dies holding its lock stops them all.
    implements = _virtual.Transport.implements.extend(
        asynchronous=True, exchange_type=frozenset(["direct", "topic", "fanout"])
    )
    driver_type = servers.EMBEDDED_BROKER_SCHEME
    driver_name = servers.EMBEDDED_BROKER_SCHEME
    default_connection_params: dict[str, Any] = {}  # Otherwise kombu warns that the URL has no host.
    _next_sweep = 0.0
    _pause = MIN_PAUSE

    @cached_property
    def store(self) -> Store:
        return Store(Path(self.client.transport_options.get("folder") or servers.home() / "broker"))

    def register_with_event_loop(self, connection: Any, loop: Any) -> None:
        def poll() -> None:
            try:
                for _ in range(DELIVERIES_PER_POLL):
                    if not self._deliver_one():
                        break
            finally:
                if self.channels:
                    loop.call_later(self._pause, poll)

        loop.call_later(MIN_PAUSE, poll)

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        began = time.monotonic()
        while not self._deliver_one():
            if timeout is not None and time.monotonic() - began >= timeout:
                raise TimeoutError
            time.sleep(self._pause)

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_SECONDS
            self.store.sweep()

    def _deliver_one(self) -> bool:
        self.sweep_if_due()
        self._pause = min(self._pause * 1.5, MAX_PAUSE)
        try:
            self.cycle.get(self._deliver)
        except Empty:
            return False
        self._pause = MIN_PAUSE
        return True
