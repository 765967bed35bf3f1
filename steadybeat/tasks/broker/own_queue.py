"""Delivers work that is addressed to one worker: a broadcast's part, or another job's run during a backlog."""

from collections.abc import Hashable
from typing import Any

from kombu import Message

from steadybeat.ledger.models import Node, Part, Stage
from steadybeat.tasks.broker import messages


def consume(consumer: Any, name: str) -> None:
    """Add the worker's own queue to those that it consumes. Call before the consumer starts.

    Not through `app.amqp.queues`, which is the project's own list and would apply its defaults to the queue.
    """
    loop = consumer.loop

    def loop_with_own_queue(*args: Any, **kwargs: Any) -> None:
        consumer.task_consumer.add_queue(messages.own_queue(name))
        loop(*args, **kwargs)

    consumer.loop = loop_with_own_queue


class AddressedParts:
    """For brokers with no per-worker queue: polls the ledger for this worker's parts, and delivers them locally."""

    def __init__(self, consumer: Any, node: Node) -> None:
        self._consumer = consumer
        self._node = node
        self._delivered: set[Hashable] = set()

    def deliver(self) -> None:
        if not (receive := getattr(self._consumer.task_consumer, "on_message", None)):
            return
        waiting = Part.objects.filter(stage=Stage.SENT, node_id=self._node.pk)
        sends = {(part.id, part.sent_at): part for part in waiting.select_related("run__job")}
        for key, part in sends.items():
            if key not in self._delivered:
                app = self._consumer.app
                headers = messages.headers_of(part.run.job, part)
                message = _LocalMessage(**messages.empty_content(app), headers=headers, accept=messages.accepted(app))
                self._consumer.call_soon(receive, message)
        self._delivered = set(sends)


class _LocalMessage(Message):
    """It did not come from a broker, so there is nothing to acknowledge or reject."""

    def ack(self, multiple: bool = False) -> None:
        pass

    def reject(self, requeue: bool = False) -> None:
        pass
