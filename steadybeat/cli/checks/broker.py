"""Tries the broker as beat and workers use it, and leaves no message or queue there."""

from collections.abc import Iterator
from typing import Any

from kombu import serialization

from steadybeat.cli import services
from steadybeat.cli.checks import Finding
from steadybeat.cli.terminal import counted
from steadybeat.config import ConfigError
from steadybeat.ledger.db import database
from steadybeat.tasks import preflight
from steadybeat.tasks.broker import connection as broker
from steadybeat.tasks.broker import messages


def findings(app: Any) -> Iterator[Finding]:
    preflight.check_transports(app)
    waiting, queue = services.check_broker(app), app.conf.task_default_queue
    _connect_as_a_worker(app)
    _write_and_read_a_hint(app)
    if waiting is None:
        yield Finding("ok", f'the broker cannot tell how many messages wait in the queue "{queue}"')
    else:
        yield Finding("ok", f'{counted(waiting, "message")} waiting in the queue "{queue}"')
    if not broker.is_fully_supported(app):
        text = "this broker cannot show that it has lost a message: a plain task's run would wait until it is cancelled"
        yield Finding("warning", text)
        yield Finding("warning", "on this broker a run waits behind another job's backlog; give such jobs a queue each")


def _connect_as_a_worker(app: Any) -> None:
    connection = app.connection_for_read(connect_timeout=2 * broker.TIMEOUT_SECONDS)
    try:
        with connection:
            connection.ensure_connection(max_retries=len(connection.alt), interval_start=0, interval_step=0)
            connection.channel().close()
    except Exception as error:  # Each transport has errors of its own.
        raise ConfigError(f"workers cannot reach {connection.as_uri()}: {database.describe(error)}") from None


def _write_and_read_a_hint(app: Any) -> None:
    try:
        content = messages.hint_content(app)
        body, content_type, encoding = content["body"], content["content_type"], content["content_encoding"]
        serialization.loads(body, content_type, encoding, accept=messages.accepted(app))
    except Exception as error:  # A serializer may be the project's own code.
        cause = f"{type(error).__name__}: {database.describe(error)}"
        raise ConfigError(f"no message fits task_serializer and accept_content: {cause}") from None
