"""Flower's private and version-bound names. Flower documents no Python API, so every name that we use is here."""

import asyncio
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from steadybeat.tasks.compat.required_names import require, require_members, require_of

_HANDLERS = {
    "abort": "flower.api.tasks:TaskAbort",
    "add consumer": "flower.api.control:WorkerQueueAddConsumer",
    "apply": "flower.api.tasks:TaskApply",
    "async apply": "flower.api.tasks:TaskAsyncApply",
    "autoscale pool": "flower.api.control:WorkerPoolAutoscale",
    "cancel consumer": "flower.api.control:WorkerQueueCancelConsumer",
    "grow pool": "flower.api.control:WorkerPoolGrow",
    "health": "flower.views.monitor:Healthcheck",
    "login": "flower.views.auth:LoginHandler",
    "metrics": "flower.views.monitor:Metrics",
    "not found": "flower.views.error:NotFoundErrorHandler",
    "rate limit": "flower.api.control:TaskRateLimit",
    "restart pool": "flower.api.control:WorkerPoolRestart",
    "revoke": "flower.api.control:TaskRevoke",
    "send": "flower.api.tasks:TaskSend",
    "shrink pool": "flower.api.control:WorkerPoolShrink",
    "shut down": "flower.api.control:WorkerShutDown",
    "static": "flower.urls:StaticFileHandler",
    "task": "flower.views.tasks:TaskView",
    "task info": "flower.api.tasks:TaskInfo",
    "task list": "flower.api.tasks:ListTasks",
    "task result": "flower.api.tasks:TaskResult",
    "task search": "flower.views.tasks:TasksDataTable",
    "time limit": "flower.api.control:TaskTimout",
    "worker": "flower.views.workers:WorkerView",
}
_OPTIONS = ("address", "basic_auth", "max_tasks", "port", "purge_offline_workers", "url_prefix")
_CONTROL_METHODS = ("broadcast", "pool_grow", "pool_shrink", "rate_limit", "revoke", "time_limit")
_COMMAND_OPTIONS = {
    "add consumer": {"queue": "queue"},
    "autoscale pool": {"min": "minimum", "max": "maximum"},
    "cancel consumer": {"queue": "queue"},
    "grow pool": {"n": "processes"},
    "rate limit": {"workername": "worker", "ratelimit": "rate"},
    "revoke": {"signal": "signal"},
    "shrink pool": {"n": "processes"},
    "time limit": {"workername": "worker", "soft": "soft", "hard": "hard"},
}


def replace_command(make_context: Callable[..., Any]) -> None:
    """`celery flower`, if Celery has loaded it."""
    if command := sys.modules.get("flower.command"):
        command.flower.make_context = make_context


def handler(purpose: str) -> Any:
    module, _, name = _HANDLERS[purpose].partition(":")
    return getattr(import_module(module), name)


def purpose_of(kind: type) -> str:
    """That of a handler's class or of a subclass, or "" if it needs no special treatment."""
    return next((purpose for purpose in _HANDLERS if issubclass(kind, handler(purpose))), "")


def build(app: Any, **given: Any) -> Any:
    """Flower's Tornado application, with these of its options."""
    options = import_module("flower.options").options
    for name, value in given.items():
        setattr(options, name, value)
    import_module("flower.command").extract_settings()
    flower = import_module("flower.app").Flower(capp=app, options=options, **import_module("flower.urls").settings)
    if hasattr(flower.inspector, "methods"):
        _wait_for_a_new_workers_details()
    if not hasattr(flower, "blocking_runner"):
        # Before 2.1 it reads results on its event loop, where Django would refuse the query.
        os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"
    return flower


def _wait_for_a_new_workers_details() -> None:
    """Before 2.2, the page of a worker that started later than Flower says "Unknown worker" at first."""
    show = handler("worker").get

    async def inspect_then_show(page: Any, name: str) -> None:
        if not page.application.workers.get(name, {}).keys() >= set(page.application.inspector.methods):
            asked = page.application.update_workers(workername=name)
            await asyncio.gather(*(asked if isinstance(asked, list) else [asked]), return_exceptions=True)
        await show(page, name)

    handler("worker").get = inspect_then_show


def read_queues_with(reader: object) -> None:
    """Replace Flower's broker client with `reader`, which needs an `async queues(names)` method."""
    import_module("flower.utils.broker").Broker.__new__ = lambda *_, **__: reader


def filter_replies(flower: Any, clean: Callable[[str, Any], Any]) -> None:
    """`clean` gets each inspect method's name and the worker's reply, and returns what Flower may store."""
    store = flower.inspector._on_update
    flower.inspector._on_update = lambda worker, method, reply: store(worker, method, clean(method, reply))


def filtered_copy(flower: Any, clean_event: Callable[[Any], Any], clean_reply: Callable[[str, Any], Any]) -> Any:
    """A stand-in for a handler's `application`, which knows only what the two functions return. They must copy.

    It keeps tasks and a search index of its own, so searching and sorting cannot reveal what was left out.
    """
    state = flower.events.state
    copy = type(state)(max_tasks_in_memory=state.max_tasks_in_memory, max_workers_in_memory=state.max_workers_in_memory)
    copy.metrics = _Ignored()  # They are global, and would count each event twice.
    store = state.event

    def store_in_both(event: dict[str, Any]) -> None:
        cleaned = clean_event(event)
        store(event)
        copy.event(cleaned)

    class Filtered(_Overlay):
        def __getattr__(self, name: str) -> Any:
            if name != "workers":  # No property: after an AttributeError in one, Python would return the original's.
                return super().__getattr__(name)
            return {
                worker: {method: clean_reply(method, reply) for method, reply in replies.items()}
                for worker, replies in flower.workers.items()
            }

    state.event = store_in_both
    return Filtered(flower, events=_Overlay(flower.events, state=copy))


def intercept_events(flower: Any, receive: Callable[[Any], None]) -> Callable[[Any], None]:
    """Give each event to `receive`. Returns the function that stores one."""
    store: Callable[[Any], None] = flower.events.state.event
    flower.events.state.event = receive
    return store


def task_of(flower: Any, task_id: str) -> Any:
    """None if Flower has not heard of it, or has forgotten it. Asking does not make Flower keep it longer."""
    return flower.events.state.tasks.data.get(task_id)


def update_task(flower: Any, task: Any, fields: dict[str, Any]) -> None:
    if any(getattr(task, name) != value for name, value in fields.items()):
        vars(task).update(fields)
        if (index := getattr(flower.events.state, "search_engine", None)) is not None:  # From 2.1.
            index.upsert(task)


def with_task(flower: Any, task_id: str, worker: str, fields: dict[str, Any]) -> Any:
    """A stand-in for a handler's `application`, which knows only this task. A worker that has gone is left out."""
    state = flower.events.state
    task = state.Task(task_id, worker=state.workers.get(worker), **fields)
    return _Overlay(flower, events=_Overlay(flower.events, state=_Overlay(state, tasks={task_id: task})))


def ignores_abort(flower: Any, task_id: str) -> bool:
    """Whether the task is known to be no `AbortableTask`. An abort only leaves a note for those."""
    code = flower.capp.tasks.get(getattr(task_of(flower, task_id), "name", None))
    return code is not None and not hasattr(code, "is_aborted")


def can_abort(page: Any, task_id: str) -> bool:
    """Flower answers 503 if there is no result backend to leave the note in."""
    return bool(page.backend_configured(page.capp.AsyncResult(task_id)))


def watch_commands(page: Any, on_sent: Callable[[dict[str, str]], None]) -> None:
    """Report each task and command that a handler has sent, unless the worker refused it. Any thread may report."""

    def watching(send: Callable[..., Any]) -> Callable[..., Any]:
        def send_and_report(*arguments: Any, **options: Any) -> Any:
            result = send(*arguments, **options)
            if not isinstance(result, list):
                on_sent({"id": str(result.id)} if result else {})
            elif not result:
                on_sent({"reply": "none"})  # A busy worker may still carry it out.
            elif any("ok" in reply for replies in result for reply in replies.values()):
                on_sent({})
            return result

        return send_and_report

    app = page.capp
    control = _Overlay(app.control, **{name: watching(getattr(app.control, name)) for name in _CONTROL_METHODS})
    tasks = {name: _Overlay(task, apply_async=watching(task.apply_async)) for name, task in app.tasks.items()}
    watched = _Overlay(app, control=control, tasks=tasks, send_task=watching(app.send_task))
    page.application = _Overlay(page.application, capp=watched)


def asks_to_terminate(page: Any) -> bool:
    return isinstance(page, handler("revoke")) and bool(page.get_argument("terminate", default=False, type=bool))


def options_of_command(page: Any) -> dict[str, str]:
    """Those that the request gives, under plain names. A task's arguments are never among them."""
    names = _COMMAND_OPTIONS.get(purpose_of(type(page)), {})
    return {plain: given[-1] for name, plain in names.items() if (given := page.get_arguments(name))}


def path_of(flower: Any) -> str:
    """Empty, or with a leading slash and no trailing one."""
    return f"/{(flower.options.url_prefix or '').strip('/')}".rstrip("/")


def without_controls(values: dict[str, Any], *, hides: bool) -> dict[str, Any]:
    """Set `read_only` in a template's values. Before 2.1, pages show their buttons regardless."""
    return values | {"read_only": hides}


def listen(flower: Any) -> None:
    flower.listen(flower.options.port, address=flower.options.address)
    flower.listen = lambda *_, **__: None  # Flower 2.0 would listen again in `start`.


def run(flower: Any) -> None:
    """Blocks until `flower.stop` is called."""
    flower.io_loop.add_callback(flower.events.on_enable_events)  # Flower would wait five seconds.
    flower.start()


def check() -> None:
    require("flower", *_HANDLERS.values(), "flower.command:extract_settings", "flower.urls:settings")
    require("flower", "flower.options:options", "flower.utils.broker:Broker", "flower.events:Events.on_enable_events")
    require("flower", "flower.command:flower.make_context", "flower.inspector:Inspector._on_update")
    require_members("flower", "flower.app:Flower", "events", "inspector", "io_loop", "start", "stop", "update_workers")
    require_members("flower", "flower.app:Flower", "capp", "workers")
    require_members("flower", "flower.events:EventsState", "event", "metrics", "max_tasks_in_memory", "Task")
    require_members("flower", "flower.views:BaseHandler", "capp", "get_argument")
    require_members("flower", _HANDLERS["abort"], "backend_configured")
    require_of("flower", import_module("flower.options").options, *_OPTIONS)


class _Overlay:
    """An object as it is, but for some attributes."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        self._original = original
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _Ignored:
    """Takes any chain of attributes and calls, and does nothing."""

    def __getattr__(self, _name: str) -> "_Ignored":
        return self

    def __call__(self, *_: Any, **__: Any) -> "_Ignored":
        return self
