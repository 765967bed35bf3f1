"""Serves the console with gunicorn."""

import logging
import os
import socket
from pathlib import Path
from typing import Any

from django import db
from django.core.handlers.wsgi import WSGIHandler
from django.urls import get_resolver
from gunicorn import glogging  # type: ignore[import-untyped]
from gunicorn.app.base import BaseApplication  # type: ignore[import-untyped]

THREADS = 4
CONNECTION_SECONDS = 300
_IN_MEMORY = Path("/dev/shm")


def serve(listener: socket.socket, *, workers: int) -> None:
    """Does not return."""
    application = WSGIHandler()
    get_resolver().url_patterns  # noqa: B018 - imports the views once, before the fork
    db.connections.close_all()
    db.connections.settings[db.DEFAULT_DB_ALIAS].update(CONN_MAX_AGE=CONNECTION_SECONDS, CONN_HEALTH_CHECKS=True)
    # Otherwise every 404, and every readiness probe during a database outage, would be logged.
    logging.getLogger("django.request").addFilter(lambda record: bool(record.exc_info) and record.levelname == "ERROR")
    logging.getLogger("axes").setLevel(logging.WARNING)
    options = {
        "bind": f"fd://{listener.detach()}",
        "workers": workers,
        "worker_class": "gthread",
        "threads": THREADS,
        "graceful_timeout": 5,
        "logger_class": _RootLogger,
        "loglevel": "warning",
        "control_socket_disable": True,
        # The image's file system is read-only.
        "worker_tmp_dir": str(_IN_MEMORY) if os.access(_IN_MEMORY, os.W_OK) else None,
        # Django's settings alone decide whether a proxy's headers are trusted.
        "secure_scheme_headers": {},
    }
    _Server(application, options).run()


class _RootLogger(glogging.Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, application: WSGIHandler, options: dict[str, Any]) -> None:
        self._application = application
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        for name in self._options.keys() & self.cfg.settings.keys():  # Older releases have no control socket.
            self.cfg.set(name, self._options[name])

    def load(self) -> WSGIHandler:
        return self._application
