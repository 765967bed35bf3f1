"""Saves round trips in kombu's acknowledgement emulation on Redis.

Kombu copies each unacknowledged message into Redis, to redeliver it if the worker dies. That takes two round trips, and
half of the time that the worker's main process spends on a run. Executors' messages get no copy, since the ledger
resends them anyway. The plain tasks of a batch get theirs as they are fetched, and are acknowledged together.
"""

import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from kombu.transport import redis, virtual
from redis.exceptions import ResponseError

from steadybeat.tasks.broker import messages
from steadybeat.tasks.compat import kombu
from steadybeat.tasks.plain import identity

_Base: Any = redis.QoS
_POP_RUNS = f"""
    local count, now, copies, times = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4]
    local popped = {{}}
    while #popped < count do
        local stored = redis.call('LINDEX', KEYS[1], -1)
        local is_read, headers, tag, route = pcall(function()
            local message = cjson.decode(stored)
            local info = message.properties.delivery_info
            local route = cjson.encode(info.exchange) .. ',' .. cjson.encode(info.routing_key)
            return message.headers, message.properties.delivery_tag .. '', route
        end)
        if not is_read or type(headers) ~= 'table' then break end
        if headers.task ~= '{messages.RUN_TASK}' then
            if not headers.id or headers['{identity.RECORDED_HEADER}'] ~= headers.id then break end
            redis.call('ZADD', times, now, tag)
            redis.call('HSET', copies, tag, '[' .. stored .. ',' .. route .. ']')
        end
        popped[#popped + 1] = redis.call('RPOP', KEYS[1])
    end
    return popped
"""


class _QoS(_Base):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._not_in_redis: dict[str, Any] = {}
        self._expected_acks: dict[str, Any] = {}
        self._undeleted: set[str] = set()
        self._copied_at = 0.0
        self._may_use_scripts = True

    def fetch_runs(self, queue: str, count: int) -> None:
        """Receive up to `count` messages in one round trip. It stops at the first one that is not a run's."""
        if not self._may_use_scripts:
            return
        # Kombu adds its prefix only to a script's first key.
        keys = [self.channel.global_keyprefix + key for key in (self.unacked_key, self.unacked_index_key)]
        now = time.time()
        try:
            popped = self._pop_runs([kombu.redis_first_list(self.channel, queue)], [count, now, *keys])
        except ResponseError:  # The server may forbid the script. Messages then come one by one.
            self._may_use_scripts = False
            return
        self._copied_at = now
        try:
            for stored in popped:
                kombu.redis_deliver(self.channel, queue, stored)
        finally:
            self._copied_at = 0

    def expect_acks(self, started: Iterable[Any]) -> None:
        """The first acknowledgement among these messages deletes the copies of all."""
        for message in started:
            if not (message.acknowledged or message.delivery_tag in self._not_in_redis):
                self._expected_acks[message.delivery_tag] = message

    def restore_left(self, message: Any) -> None:
        """Unless it has been restored and delivered again since, in which case its copy has another time."""
        if between := getattr(message, "copied_between", None):
            copied_at = self._client.zscore(
                self.channel.global_keyprefix + self.unacked_index_key, message.delivery_tag
            )
            if copied_at and between[0] <= copied_at <= between[1]:
                self.restore_by_tag(message.delivery_tag)

    def append(self, message: Any, delivery_tag: str) -> None:
        if message.headers.get("task") in messages.OWN_TASKS:
            self._not_in_redis[delivery_tag] = message
            virtual.QoS.append(self, message, delivery_tag)
        elif self._copied_at:
            virtual.QoS.append(self, message, delivery_tag)
            message.copied_between = self._copied_at, self._copied_at
        else:
            began = time.time()
            super().append(message, delivery_tag)
            message.copied_between = began, time.time()

    def ack(self, delivery_tag: str) -> None:
        # First, or a message would count against the prefetch count for good if Redis did not answer.
        virtual.QoS.ack(self, delivery_tag)
        if delivery_tag in (expected := self._expected_acks):
            self._expected_acks = {}
            self._not_in_redis |= {tag: message for tag, message in expected.items() if tag != delivery_tag}
            self._delete_copies(*expected)
        elif not self._not_in_redis.pop(delivery_tag, None):
            self._delete_copies(delivery_tag)

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        if requeue:
            virtual.QoS.ack(self, delivery_tag)
            self.restore_by_tag(delivery_tag, leftmost=True)
        else:
            self.ack(delivery_tag)

    def restore_visible(self, *args: Any, **kwargs: Any) -> None:
        """Kombu calls this every few seconds."""
        self._delete_copies()
        super().restore_visible(*args, **kwargs)

    def restore_by_tag(self, tag: str, client: Any = None, leftmost: bool = False) -> None:
        """A stopping worker requeues the messages that it has not started, at the front of the queue."""
        if message := self._not_in_redis.pop(tag, None):
            kombu.redis_restore(self.channel, message, client, at_the_back=leftmost)
        else:
            super().restore_by_tag(tag, client, leftmost)

    def _delete_copies(self, *tags: str) -> None:
        """With those that could not be deleted before, which would otherwise be delivered again."""
        self._undeleted.update(tags)
        if due := [*self._undeleted]:
            self._client.pipeline().zrem(self.unacked_index_key, *due).hdel(self.unacked_key, *due).execute()
            self._undeleted.difference_update(due)

    @cached_property
    def _client(self) -> Any:
        with self.channel.conn_or_acquire() as client:
            return client

    @cached_property
    def _pop_runs(self) -> Any:
        return self._client.register_script(_POP_RUNS)


def install() -> None:
    channel: Any = redis.Channel
    channel.QoS = _QoS
