"""Serves Flower for any broker, behind the console's logins and without the workers' secrets."""

import asyncio
import errno
import logging
import re
import secrets
import signal
from collections.abc import Callable
from typing import Any

from celery import Celery
from celery.app.defaults import DEFAULTS
from celery.app.utils import filter_hidden_settings
from flower import command
from flower.app import Flower
from flower.inspector import Inspector
from flower.options import options
from flower.urls import settings
from flower.views import BaseHandler

from steadybeat.config import ConfigError, web
from steadybeat.console.flower_guard import guard
from steadybeat.console.flower_login import Logins
from steadybeat.executors.secrets import MASK
from steadybeat.tasks.broker import BrokerLink

FORGET_WORKERS_SECONDS = 600
"""A worker has a new name each time it starts."""
_SECRETS_OF_A_URL = re.compile(r"(?<=://)[^\s;]*(?=@)|(?<=\?)[^\s;]+")


def serve(app: Celery, *, host: str, port: int, prefix: str, by_password: bool, on_ready: Callable[[], None]) -> None:
    """Returns on SIGTERM or SIGINT. Flower's own variables and file are not read: they could open it up."""
    options.address, options.port, options.url_prefix = host.strip("[]"), port, prefix
    options.max_tasks = web.flower_max_tasks()
    options.purge_offline_workers = FORGET_WORKERS_SECONDS
    # Turns on Flower's check for cross-site requests, and shuts any handler that the guard might miss.
    options.basic_auth = [f"nobody:{secrets.token_urlsafe()}"]
    command.extract_settings()
    # The first has a line for each request, the second for each question that no worker is there to answer.
    for name in ("tornado.access", "flower.inspector"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("axes").setLevel(logging.WARNING)
    # Flower's own client knows only Redis, and RabbitMQ's management API.
    BaseHandler.get_broker = lambda _: _Queues(app)

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    flower = Flower(capp=app, options=options, **settings)
    flower.inspector = _DiscreetInspector(flower.io_loop, app, flower.inspector.timeout)
    guard(flower, Logins(by_password=by_password))
    _listen(flower)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, flower.stop)
    flower.io_loop.add_callback(flower.events.on_enable_events)  # Flower would wait five seconds.
    on_ready()
    flower.start()


def _listen(flower: Any) -> None:
    try:
        flower.start_http_server()
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ConfigError(f"port {options.port} on {options.address} is in use; choose another") from None
        raise ConfigError(f"cannot listen on {options.address}, port {options.port}: {error}") from None


class _Queues:
    def __init__(self, app: Celery) -> None:
        self._app = app

    async def queues(self, names: list[str]) -> list[dict[str, Any]]:
        depths = await asyncio.to_thread(self._depths, names)
        return [{"name": name, "messages": depth, "messages_ready": depth} for name, depth in depths.items()]

    def _depths(self, names: list[str]) -> dict[str, int]:
        link = BrokerLink(self._app)
        try:
            return {name: link.depth(name) for name in names}
        finally:
            link.reset()


class _DiscreetInspector(Inspector):  # type: ignore[misc]
    def _on_update(self, workername: str, method: str, response: Any) -> None:
        if method == "conf":
            # A Django project's worker reports all of the project's settings, and Celery hides only some by name.
            response = _discreet({key: value for key, value in response.items() if _is_celerys(key)})
        elif method == "stats" and "broker" in response:
            response["broker"] = _discreet(filter_hidden_settings(response["broker"]))
        super()._on_update(workername, method, response)


def _is_celerys(setting: str) -> bool:
    name = setting.lower().removeprefix("celery_")
    return name in DEFAULTS and name != "beat_schedule"  # That one holds tasks' arguments.


def _discreet(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _discreet(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_discreet(item) for item in value]
    return _SECRETS_OF_A_URL.sub(MASK, value) if isinstance(value, str) and "://" in value else value
