"""Skips kombu's acknowledgement emulation on Redis for executors' messages.

Kombu copies each unacknowledged message into Redis, to redeliver it if the worker dies. That takes two round trips, and
half of the time that the worker's main process spends on a run. The ledger resends these messages anyway.
"""

from typing import Any

from kombu.transport import redis, virtual

from steadybeat.tasks.broker import messages
from steadybeat.tasks.compat import kombu

_Base: Any = redis.QoS


class _QoS(_Base):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._not_in_redis: dict[str, Any] = {}

    def append(self, message: Any, delivery_tag: str) -> None:
        if message.headers.get("task") in messages.OWN_TASKS:
            self._not_in_redis[delivery_tag] = message
            virtual.QoS.append(self, message, delivery_tag)
        else:
            super().append(message, delivery_tag)

    def ack(self, delivery_tag: str) -> None:
        if self._not_in_redis.pop(delivery_tag, None):
            virtual.QoS.ack(self, delivery_tag)
        else:
            super().ack(delivery_tag)

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        super().reject(delivery_tag, requeue)
        self._not_in_redis.pop(delivery_tag, None)

    def restore_by_tag(self, tag: str, client: Any = None, leftmost: bool = False) -> None:
        """A stopping worker requeues the messages that it has not started, at the front of the queue."""
        if message := self._not_in_redis.pop(tag, None):
            kombu.redis_restore(self.channel, message, client, at_the_back=leftmost)
        else:
            super().restore_by_tag(tag, client, leftmost)


def install() -> None:
    channel: Any = redis.Channel
    channel.QoS = _QoS
