"""Loads and lists the executors and Celery tasks that the console offers."""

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
    """The value of a job's `executor`."""
    name: str
    description: str = ""
    settings: tuple[str, ...] = ()
    is_barred: bool = False
    """Only code and job files may define its jobs."""

    @property
    def is_task(self) -> bool:
        return self.key.startswith(CELERY_PREFIX)


def available_executors() -> list[ExecutorInfo]:
    """Executors, sorted by their name in the active language, then Celery tasks."""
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
    """Call before validating a job, showing its settings or listing executors.

    A host project's web process is not started by a Steadybeat command, so nothing else imports the users' modules.
    """
    with _loading:
        _load()


@cache
def _load() -> None:
    if registry.celery_tasks is not tuple:  # No longer the default, so the modules are loaded already.
        return
    try:
        discovery.load_modules(_celery_app())
    except LoadError:
        # Keep serving: after a broken deploy, operators most need to pause jobs and cancel runs.
        logger.exception("The console lacks some executors")


def _celery_app() -> Any:
    if name := text_option("CELERY_APP"):
        return celery.find_app(name)
    # Celery's current app is set only in the thread that created it, and requests run in other threads.
    return celery.built_app() or celery.current_app()
