"""How work that is meant for one worker reaches it: a broadcast's part, or a turn beside a backlog."""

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
    """A worker without a queue of its own finds its parts in the ledger, and gives itself their messages."""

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
                app, headers = self._consumer.app, messages.headers_of(part.run.job, part)
                message = _LocalMessage(**messages.hint_content(app), headers=headers, accept=messages.accepted(app))
                self._consumer.call_soon(receive, message)
        self._delivered = set(sends)


class _LocalMessage(Message):
    """No broker waits for an answer."""

    def ack(self, multiple: bool = False) -> None:
        pass

    def reject(self, requeue: bool = False) -> None:
        pass
