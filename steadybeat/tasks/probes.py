"""Liveness and readiness probes for a beat or a worker, served over HTTP on STEADYBEAT_PROBE_PORT.

A probe is answered from memory, so it starts no process and never waits for the database or the broker.
"""

import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from django import db

from steadybeat.config import ConfigError, number_option, text_option
from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Node, Run

logger = logging.getLogger(__name__)


class ProgressClock:
    """Records when an upkeep lane last ran. Schedule `record` in that lane."""

    def __init__(self) -> None:
        self._recorded_at = time.monotonic()

    def record(self) -> None:
        self._recorded_at = time.monotonic()

    def last(self) -> float:
        return self._recorded_at


def start(
    node: Node, stopping: threading.Event, *, last_progress: Callable[[], float], has_started: Callable[[], bool]
) -> None:
    """Serve the probes, if a port is set. `last_progress` returns a `time.monotonic()` value."""
    if port := chosen_port():
        _serve(port, _Health(node, last_progress, has_started), stopping)


class _Health:
    def __init__(self, node: Node, last_progress: Callable[[], float], has_started: Callable[[], bool]) -> None:
        self._node = node
        self._last_progress = last_progress
        self._has_started = has_started
        self._lease = nodes.lease().total_seconds()
        self._seen_at = node.seen_at
        self._heartbeat_at = -math.inf
        self._database_answered_at = -math.inf

    def liveness_problem(self) -> str:
        """Empty if live. A loop that waits for a frozen or locked database counts as live: a restart would not help."""
        stalled_for = time.monotonic() - self._last_progress()
        if stalled_for > self._lease and time.monotonic() - self._database_answered_at < self._lease / 2:
            return f"stalled for {stalled_for:.0f} s, although the database answers"
        return ""

    def readiness_problem(self) -> str:
        if not self._has_started():
            return "not yet connected to the broker"
        return "no recent heartbeat in the database" if time.monotonic() - self._heartbeat_at > self._lease else ""

    def watch(self, stopping: threading.Event) -> None:
        while not stopping.wait(self._lease / 20):
            # Timed by this process's clock, which may differ from the database's.
            if self._node.seen_at != self._seen_at:
                self._seen_at = self._node.seen_at
                self._heartbeat_at = time.monotonic()
            if time.monotonic() - self._last_progress() > self._lease:
                self._ping_database()

    def _ping_database(self) -> None:
        with suppress(db.Error), database.own_connection():
            for model in (Job, Run, Node):
                model.objects.exists()
            self._database_answered_at = time.monotonic()
        database.close_own_connection()


def chosen_port() -> int:
    """0 if probes are off."""
    port = number_option("PROBE_PORT", 0, least=0)
    if port != int(port) or port > 65535:
        raise ConfigError(f'STEADYBEAT_PROBE_PORT is "{text_option("PROBE_PORT")}"; use a port from 1 to 65535')
    return int(port)


def _serve(port: int, health: _Health, stopping: threading.Event) -> None:
    host = text_option("PROBE_HOST", "127.0.0.1").strip("[]")
    endpoints = {"/healthz": health.liveness_problem, "/readyz": health.readiness_problem}

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            if self.path not in endpoints:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            problem = endpoints[self.path]()
            if problem and self.path == "/healthz":
                logger.error("Failing the liveness probe: %s", problem)
            body = f"{problem or 'ok'}\n".encode()
            self.send_response_only(HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = True
        daemon_threads = True

        def handle_error(self, *_: Any) -> None:
            logger.debug("A probe went unanswered", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ConfigError(f"STEADYBEAT_PROBE_PORT: cannot listen on {host}, port {port}: {error.strerror}") from None
    os.register_at_fork(after_in_child=server.socket.close)
    threading.Thread(target=server.serve_forever, name="steadybeat-probes", daemon=True).start()
    threading.Thread(target=health.watch, args=[stopping], name="steadybeat-health", daemon=True).start()
