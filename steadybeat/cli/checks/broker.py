"""Checks the broker the way beat and workers use it, without leaving a message or a queue behind."""

from collections.abc import Iterator
from typing import Any

from kombu import serialization

from steadybeat.cli import services
from steadybeat.cli.checks import Finding
from steadybeat.cli.terminal import counted
from steadybeat.config import ConfigError
from steadybeat.ledger.db import database
from steadybeat.tasks import preflight
from steadybeat.tasks.broker import messages
from steadybeat.tasks.broker.connection import TIMEOUT_SECONDS, is_fully_supported


def findings(app: Any) -> Iterator[Finding]:
    preflight.check_transports(app)
    waiting = services.check_broker(app)
    queue = app.conf.task_default_queue
    _connect_as_a_worker(app)
    _check_serializer(app)
    if waiting is None:
        yield Finding("ok", f'the broker cannot tell how many messages wait in the queue "{queue}"')
    else:
        yield Finding("ok", f'{counted(waiting, "message")} waiting in the queue "{queue}"')
    if not is_fully_supported(app):
        text = "this broker cannot show that it has lost a message: a plain task's run would wait until it is cancelled"
        yield Finding("warning", text)
        yield Finding("warning", "on this broker a run waits behind another job's backlog; give such jobs a queue each")


def _connect_as_a_worker(app: Any) -> None:
    connection = app.connection_for_read(connect_timeout=2 * TIMEOUT_SECONDS)
    try:
        with connection:
            connection.ensure_connection(max_retries=len(connection.alt), interval_start=0, interval_step=0)
            connection.channel().close()
    except Exception as error:  # Each transport raises its own errors.
        raise ConfigError(f"workers cannot reach {connection.as_uri()}: {database.describe(error)}") from None


def _check_serializer(app: Any) -> None:
    try:
        content = messages.empty_content(app)
        body = content["body"]
        content_type = content["content_type"]
        encoding = content["content_encoding"]
        serialization.loads(body, content_type, encoding, accept=messages.accepted(app))
    except Exception as error:  # A serializer may be the project's own code.
        cause = f"{type(error).__name__}: {database.describe(error)}"
        raise ConfigError(f"no message fits task_serializer and accept_content: {cause}") from None
