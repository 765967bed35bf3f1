"""What goes onto the broker."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from kombu import Exchange, Queue
from kombu.utils.json import loads

from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger.models import Job, Part, Run
from steadybeat.ledger.models.node import OWN_QUEUE_PREFIX
from steadybeat.ledger.models.run import UNKNOWN_ARGUMENTS
from steadybeat.ledger.outbox import Parcel
from steadybeat.tasks.broker import TIMEOUT_SECONDS

RUN_TASK = "steadybeat.run"
PART_TASK = "steadybeat.part"
RECORDED_HEADER = "steadybeat_task_id"
"""Marks a plain task's message as one that the ledger waits for. `self.retry` carries it on."""
AWAITED_HEADER = "steadybeat_awaited"
"""Its run stays on record until a worker has reported on it, so without a record the message is a repeat."""
_NO_ARGUMENTS = b"[[],{},{}]"
_IMPATIENT: dict[str, Any] = {"retry": False, "confirm_timeout": 2 * TIMEOUT_SECONDS}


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
    options = route | _IMPATIENT | {"content_type": "application/json", "content_encoding": "utf-8", "delivery_mode": 2}
    with producer.batch():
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


def is_recorded(request: Any) -> bool:
    """Whether a task's context, or its message's headers, belong to a plain task in the ledger."""
    return request.get(RECORDED_HEADER) is not None and request.get(RECORDED_HEADER) == request.get("id")


@dataclass(frozen=True)
class PlainCall:
    """A plain Celery task's message, sent as the stock scheduler would send it."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]
    queue: str
    """Where it will end up; empty if an exchange sends it somewhere unknown to this app."""
    priority: int

    @classmethod
    def of(cls, app: Any, job: Job, run: Run, settings_json: str) -> Self:
        name = job.executor.removeprefix(CELERY_PREFIX)
        # Kombu spells datetimes, UUIDs and decimals as objects, which only its JSON serializer would read back.
        settings = loads(settings_json)
        if run.arguments == UNKNOWN_ARGUMENTS:
            raise ValueError("the task retried itself with arguments that JSON cannot hold, and then had to wait")
        args, kwargs = loads(run.arguments) if run.arguments else (settings.get("args", []), settings.get("kwargs", {}))
        options = dict(settings.get("options", {}))
        options["headers"] = (options.get("headers") or {}) | {RECORDED_HEADER: str(run.task_id)}
        options |= {"task_id": str(run.task_id), "retries": run.retries}
        if job.policy.queue:
            options["queue"] = job.policy.queue
        if run.expires_at:
            options["expires"] = run.expires_at
        task = app.tasks.get(name)
        of_task = {key: value for key, value in task._get_exec_options().items() if value is not None} if task else {}
        route = app.amqp.router.route(of_task | options, name, args, kwargs, task)
        return cls(name, args, kwargs, options, _destination(app, route), int(route.get("priority") or 0))

    @property
    def is_awaited(self) -> bool:
        return bool(self.options["headers"].get(AWAITED_HEADER))

    def publish(self, app: Any, producer: Any) -> None:
        options = self.options | _IMPATIENT | {"producer": producer}
        if task := app.tasks.get(self.name):
            task.apply_async(self.args, self.kwargs, **options)
        else:
            app.send_task(self.name, self.args, self.kwargs, **options)


def _destination(app: Any, route: dict[str, Any]) -> str:
    exchange, key = route.get("exchange"), route.get("routing_key")
    if not (exchange and key):
        return str(route["queue"].name)
    bound = (queue for queue in app.amqp.queues.values() if queue.exchange and queue.routing_key == key)
    return next((str(queue.name) for queue in bound if queue.exchange.name == getattr(exchange, "name", exchange)), "")
