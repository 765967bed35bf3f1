"""Loads users' executors into a host project's web process, which no Steadybeat command has started."""

import logging
import threading
from functools import cache
from typing import Any

from steadybeat.config import text_option
from steadybeat.executors.registry import LoadError, registry
from steadybeat.tasks import discovery
from steadybeat.tasks.compat import celery

logger = logging.getLogger(__name__)
_turn = threading.Lock()


def load_executors() -> None:
    """Call before validating a job, showing its settings or listing executors."""
    with _turn:
        _load()


@cache
def _load() -> None:
    if registry.celery_tasks is not tuple:
        return
    try:
        discovery.load_modules(_celery_app())
    except LoadError:
        # Operators need to pause and cancel most of all after a broken deploy.
        logger.exception("The console lacks some executors")


def _celery_app() -> Any:
    if name := text_option("CELERY_APP"):
        return celery.find_app(name)
    # An app is current only in the thread that built it, and requests come on others.
    return celery.built_app() or celery.current_app()
