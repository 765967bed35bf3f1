"""Which of an app's queues a message reaches."""

import re
from typing import Any

from kombu.transport.virtual.exchange import TopicExchange

EVERY_WORKER = "*"
"""Stands for the queues of a fanout exchange, of which each worker may have its own."""


def queues_of_route(app: Any, route: dict[str, Any]) -> list[str]:
    """The queues that a route from Celery's router leads to."""
    queue = route.get("queue")
    exchange = route.get("exchange")
    key = route.get("routing_key")
    kind = route.get("exchange_type") or (queue.exchange.type if queue and queue.exchange else "direct")
    if queue and kind == "direct" and not (exchange and key):
        return [queue.name]
    if exchange is None and queue:
        exchange = queue.exchange
        key = key or queue.routing_key or app.conf.task_default_routing_key
    if "fanout" in (kind, getattr(exchange, "type", "")):
        return [EVERY_WORKER]
    return queues_behind(app, exchange, key or "")


def queues_behind(app: Any, exchange: Any, key: str) -> list[str]:
    """The queues that the exchange routes this key to. Empty if this app knows none of them."""
    if not (name := getattr(exchange, "name", exchange)):
        return [key] if key else []
    found = []
    for queue in list(app.amqp.queues.values()):
        bindings = [each for each in (queue, *queue.bindings) if each.exchange and each.exchange.name == name]
        if any(each.exchange.type == "fanout" for each in bindings):
            return [EVERY_WORKER]
        if any(_matches(each, key) for each in bindings):
            found.append(queue.name)
    return found


def only(queues: list[str]) -> str:
    """The name of the queue if there is exactly one, otherwise an empty string."""
    return queues[0] if len(queues) == 1 and queues != [EVERY_WORKER] else ""


def _matches(binding: Any, key: str) -> bool:
    if binding.exchange.type == "topic":
        topic: Any = TopicExchange
        return bool(re.match(topic(None).key_to_pattern(binding.routing_key or ""), key))
    return bool(binding.routing_key == key)
