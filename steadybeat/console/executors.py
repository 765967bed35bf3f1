"""The executors and Celery tasks that the console offers."""

import inspect
from dataclasses import dataclass

from steadybeat.config import flag_option
from steadybeat.executors.contract import display_name
from steadybeat.executors.registry import CELERY_PREFIX, registry


@dataclass(frozen=True)
class Entry:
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


def entries() -> list[Entry]:
    """Executors by their name in the active language, then tasks."""
    executors = [
        Entry(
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
        Entry(CELERY_PREFIX + name, name) for name in sorted(registry.celery_tasks()) if not name.startswith("celery.")
    ]
    return [*sorted(executors, key=lambda entry: entry.name.casefold()), *tasks]
