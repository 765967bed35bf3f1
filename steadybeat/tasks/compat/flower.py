"""Flower's private and version-bound names. Flower documents no Python API, so every name that we use is here."""

import asyncio
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from steadybeat.tasks.compat.required_names import require, require_members, require_of

_HANDLERS = {
    "base": "flower.views:BaseHandler",
    "abort": "flower.api.tasks:TaskAbort",
    "health": "flower.views.monitor:Healthcheck",
    "login": "flower.views.auth:LoginHandler",
    "not found": "flower.views.error:NotFoundErrorHandler",
    "revoke": "flower.api.control:TaskRevoke",
    "task": "flower.views.tasks:TaskView",
    "task search": "flower.views.tasks:TasksDataTable",
    "worker": "flower.views.workers:WorkerView",
}
_OPTIONS = ("address", "basic_auth", "max_tasks", "port", "purge_offline_workers", "url_prefix")


def replace_command(make_context: Callable[..., Any]) -> None:
    """`celery flower`, if Celery has loaded it."""
    if command := sys.modules.get("flower.command"):
        command.flower.make_context = make_context


def handler(purpose: str) -> Any:
    module, _, name = _HANDLERS[purpose].partition(":")
    return getattr(import_module(module), name)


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
    require_of("flower", import_module("flower.options").options, *_OPTIONS)
