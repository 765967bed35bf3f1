"""A plain Celery task's message, sent as the stock scheduler would send it."""

from dataclasses import dataclass
from typing import Any, Self

from kombu.utils.json import loads

from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.models.run import UNKNOWN_ARGUMENTS
from steadybeat.tasks.broker import FAIL_FAST

RECORDED_HEADER = "steadybeat_task_id"
"""Marks a plain task's message as one that the ledger waits for. `self.retry` carries it on."""
AWAITED_HEADER = "steadybeat_awaited"
"""Its run stays on record until a worker has reported on it, so without a record the message is a repeat."""


def is_recorded(request: Any) -> bool:
    """Whether a task's context, or its message's headers, belong to a plain task in the ledger."""
    return request.get(RECORDED_HEADER) is not None and request.get(RECORDED_HEADER) == request.get("id")


@dataclass(frozen=True)
class PlainCall:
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
        options = self.options | FAIL_FAST | {"producer": producer}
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
