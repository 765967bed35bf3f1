"""What goes onto the broker."""

import json
import uuid
from dataclasses import dataclass
from typing import Any, Self

from kombu import Exchange, Queue
from kombu.utils.json import loads

from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger.models import Job, Part, Run, Work
from steadybeat.tasks.broker import TIMEOUT_SECONDS

RUN_TASK = "steadybeat.run"
PART_TASK = "steadybeat.part"
RECORDED_HEADER = "steadybeat_task_id"
"""Marks a plain task's message as one that the ledger waits for. `self.retry` carries it on."""
AWAITED_HEADER = "steadybeat_awaited"
"""Its run stays on record until a worker has reported on it, so without a record the message is a repeat."""
_IMPATIENT = {"retry": False, "confirm_timeout": 2 * TIMEOUT_SECONDS}


def own_queue(name: str) -> Queue:
    """The queue of one worker, which RabbitMQ drops with that worker. It needs no binding."""
    return Queue(name, Exchange(""), routing_key=name, expires=600)


def publish_hint(app: Any, producer: Any, job: Job, work: Work) -> None:
    """An executor's message holds nothing but the id of its run or part, and the job's name for monitors."""
    is_part = isinstance(work, Part)
    name = PART_TASK if is_part else RUN_TASK
    message = app.amqp.as_task_v2(
        str(work.id),
        name,
        shadow=job.name,
        ignore_result=True,
        argsrepr="()",
        kwargsrepr="{}",
        origin="steadybeat",
    )
    # Celery leaves out what is absent; every header costs time in beat, the broker and the worker.
    message = message._replace(headers={key: value for key, value in message.headers.items() if value is not None})
    queue = own_queue(work.queue) if isinstance(work, Part) and work.node_id else work.queue
    app.amqp.send_task_message(producer, name, message, queue=queue, serializer="json", **_IMPATIENT)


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
    def of(cls, app: Any, job: Job, run: Run, settings: dict[str, Any]) -> Self:
        name = job.executor.removeprefix(CELERY_PREFIX)
        # Kombu spells datetimes, UUIDs and decimals as objects, which only its JSON serializer would read back.
        settings = loads(json.dumps(settings))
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
