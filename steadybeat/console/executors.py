"""The executors and Celery tasks that the console offers."""

import inspect
import logging
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

from steadybeat.config import flag_option, text_option
from steadybeat.executors.contract import display_name
from steadybeat.executors.registry import CELERY_PREFIX, LoadError, registry
from steadybeat.tasks import discovery
from steadybeat.tasks.compat import celery

logger = logging.getLogger(__name__)
_loading = threading.Lock()


@dataclass(frozen=True)
class ExecutorInfo:
    key: str
    """As a job stores it."""
    name: str
    description: str = ""
    settings: tuple[str, ...] = ()
    is_barred: bool = False
    """Only code and job files may define its jobs."""

    @property
    def is_task(self) -> bool:
        return self.key.startswith(CELERY_PREFIX)


def available_executors() -> list[ExecutorInfo]:
    """Executors by their name in the active language, then tasks."""
    executors = [
        ExecutorInfo(
            executor.type,
            display_name(executor),
            inspect.cleandoc(executor.__doc__ or "").split("\n\n")[0],
            tuple(executor.Settings.model_fields) if executor.Settings else (),
            executor.runs_code and not flag_option("ALLOW_CONSOLE_COMMANDS"),
        )
        for executor in registry.executors.values()
        if executor.listed
    ]
    tasks = [
        ExecutorInfo(CELERY_PREFIX + name, name)
        for name in sorted(registry.celery_tasks())
        if not name.startswith("celery.")
    ]
    return [*sorted(executors, key=lambda entry: entry.name.casefold()), *tasks]


def load_executors() -> None:
    """Call before validating a job, showing its settings or listing executors."""
    with _loading:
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
