"""Serves Flower for any broker, behind the console's logins and without the workers' secrets."""

import asyncio
import errno
import logging
import secrets
import signal
from collections.abc import Callable
from typing import Any

from celery import Celery

from steadybeat.config import ConfigError, web
from steadybeat.console.flower import redaction
from steadybeat.console.flower.guard import guard
from steadybeat.console.flower.login import Logins
from steadybeat.tasks import compat
from steadybeat.tasks.broker.connection import BrokerLink
from steadybeat.tasks.compat import flower

FORGET_WORKERS_SECONDS = 600
"""A worker has a new name each time it starts."""


def serve(app: Celery, *, host: str, port: int, prefix: str, by_password: bool, on_ready: Callable[[], None]) -> None:
    """Returns on SIGTERM or SIGINT. Ignores Flower's variables and config file, which could weaken the login."""
    compat.check()
    flower.check()
    # The first logs every request, and the second every inspect command that no worker answers.
    for name in ("tornado.access", "flower.inspector"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("axes").setLevel(logging.WARNING)
    # Flower's own client knows only Redis, and RabbitMQ's management API.
    flower.read_queues_with(_Queues(app))

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    address = host.strip("[]")
    application = flower.build(
        app,
        address=address,
        port=port,
        url_prefix=prefix,
        max_tasks=web.flower_max_tasks(),
        purge_offline_workers=FORGET_WORKERS_SECONDS,
        basic_auth=[f"nobody:{secrets.token_urlsafe()}"],  # Locks any handler that the guard might miss.
    )
    flower.filter_replies(application, redaction.reply_for_all)
    corrections = guard(application, Logins(by_password=by_password))
    try:
        flower.listen(application)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ConfigError(f"port {port} on {address} is in use; choose another") from None
        raise ConfigError(f"cannot listen on {address}, port {port}: {error}") from None
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, application.stop)
    on_ready()
    correcting = loop.create_task(corrections.keep_up())
    flower.run(application)
    correcting.cancel()
    loop.run_until_complete(asyncio.wait([correcting]))


class _Queues:
    def __init__(self, app: Celery) -> None:
        self._app = app

    async def queues(self, names: list[str]) -> list[dict[str, Any]]:
        depths = await asyncio.to_thread(self._depths, names)
        return [{"name": name, "messages": depth, "messages_ready": depth} for name, depth in depths.items()]

    def _depths(self, names: list[str]) -> dict[str, int]:
        link = BrokerLink(self._app)
        try:
            return {name: depth for name in names if (depth := link.depth(name)) is not None}
        finally:
            link.reset()
