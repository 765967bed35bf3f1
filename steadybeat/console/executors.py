"""Loads and lists the executors and Celery tasks that the console offers."""

import inspect
import logging
from dataclasses import dataclass
from functools import cache

from steadybeat.config import ConfigError, flag_option
from steadybeat.executors.contract import display_name
from steadybeat.executors.registry import CELERY_PREFIX, LoadError, registry
from steadybeat.tasks import discovery, project

logger = logging.getLogger(__name__)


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


@cache
def load_executors() -> None:
    """Call before validating a job, showing its settings or listing executors.

    A host project's web process is not started by a Steadybeat command, so nothing else imports the users' modules.
    """
    try:
        discovery.load_once(project.celery_app())
    except (LoadError, ConfigError):
        # Keep serving: after a broken deploy, operators most need to pause jobs and cancel runs.
        logger.exception("The console lacks some executors")
