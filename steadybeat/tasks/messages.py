"""What goes onto the broker."""

import uuid
from collections.abc import Sequence
from typing import Any

from kombu import Exchange, Queue

from steadybeat.ledger.models import Part
from steadybeat.ledger.models.node import OWN_QUEUE_PREFIX
from steadybeat.ledger.outbox import Parcel
from steadybeat.tasks.broker import FAIL_FAST
from steadybeat.tasks.compat import kombu

RUN_TASK = "steadybeat.run"
PART_TASK = "steadybeat.part"
_NO_ARGUMENTS = b"[[],{},{}]"


def own_queue(name: str) -> Queue:
    """The queue of one worker, which RabbitMQ drops with that worker. It needs no binding."""
    return Queue(name, Exchange(""), routing_key=name, expires=600)


def default_queue(app: Any) -> str:
    """Where an executor's work goes if its job names no queue."""
    return str(app.amqp.router.route({}, RUN_TASK)["queue"].name)


def publish_hints(app: Any, producer: Any, queue_name: str, parcels: Sequence[Parcel]) -> None:
    """An executor's message holds nothing but the id of its run or part, and the job's name for monitors.

    It is written by hand, since Celery would take as long to build it as the ledger takes to fire its job.
    """
    queue = own_queue(queue_name) if queue_name.startswith(OWN_QUEUE_PREFIX) else app.amqp.queues[queue_name]
    producer.maybe_declare(queue)
    if queue.exchange.type == "direct":
        route = {"exchange": "", "routing_key": queue.name}
    else:
        route = {"exchange": queue.exchange.name, "routing_key": queue.routing_key or app.conf.task_default_routing_key}
    options = route | FAIL_FAST | {"content_type": "application/json", "content_encoding": "utf-8", "delivery_mode": 2}
    with kombu.batch(producer):
        for job, work in parcels:
            task_id = str(work.id)
            headers = {"task": PART_TASK if isinstance(work, Part) else RUN_TASK, "id": task_id, "shadow": job.name}
            producer.publish(_NO_ARGUMENTS, headers=headers, correlation_id=task_id, **options)


def ledger_id(task_id: object) -> uuid.UUID | None:
    """A task id that could be the ledger's. Celery's own are random UUIDs, or any text."""
    try:
        parsed = uuid.UUID(str(task_id))
    except ValueError:
        return None
    return parsed if parsed.version == 7 else None
