"""Django's `django.tasks` and the backport `django_tasks`. They are nearly alike, but each has its own classes."""

import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from packaging.version import Version

from steadybeat.config import ConfigError

NAMES = ("django.tasks", "django_tasks")
OLDEST_BACKPORT = Version("0.9")


class Library:
    def __init__(self, name: str) -> None:
        package = import_module(name)
        if name == "django_tasks" and Version(package.__version__) < OLDEST_BACKPORT:
            raise ConfigError(f"Steadybeat needs django-tasks {OLDEST_BACKPORT} or later, not {package.__version__}")
        self.backends: Any = package.task_backends
        self.base: Any = import_module(f"{name}.base")
        self.signals: Any = import_module(f"{name}.signals")
        self.BaseTaskBackend: Any = import_module(f"{name}.backends.base").BaseTaskBackend
        exceptions = import_module(f"{name}.exceptions")
        self.InvalidTask: type[Exception] = getattr(exceptions, "InvalidTask", None) or exceptions.InvalidTaskError
        self.TaskResultDoesNotExist: type[Exception] = exceptions.TaskResultDoesNotExist
        json_module = "django.utils.json" if name == "django.tasks" else "django_tasks.utils"
        self.normalize_json: Any = import_module(json_module).normalize_json

    def status(self, name: str) -> Any:
        statuses = self.base.TaskResultStatus
        return statuses.__members__.get(name) or statuses.SUCCEEDED  # The name of SUCCESSFUL before django-tasks 0.12.

    def result(self, return_value: Any = None, **fields: Any) -> Any:
        if hasattr(self.base.TaskContext, "metadata"):  # Only django-tasks 0.11 has it.
            fields["metadata"] = {}
        result = self.base.TaskResult(**fields)
        object.__setattr__(result, "_return_value", return_value)
        return result


_library = cache(Library)


def preferred() -> Library:
    """Django's own if it has one."""
    if not (name := next(filter(find_spec, NAMES), None)):
        raise ImportError("steadybeat.django_tasks needs Django 6, or the package django-tasks")
    return _library(name)


def in_use() -> Iterator[Library]:
    """Those that something has imported. Importing the backport patches Django, so that is left to the project."""
    return (_library(name) for name in NAMES if name in sys.modules)


def of_task(value: object) -> Library | None:
    """None if the value is not a task."""
    # Not isinstance(), which would evaluate lazy objects.
    return next((library for library in in_use() if issubclass(type(value), library.base.Task)), None)
