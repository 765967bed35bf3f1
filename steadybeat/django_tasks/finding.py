"""Finds a task by its dotted path, which may come from a job, and so from anyone who can save one.

Only an instance of `Task` is ever returned, and a module is imported only if its source defines that task.
"""

import ast
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from django.apps import apps

from steadybeat.django_tasks import libraries
from steadybeat.django_tasks.executor import TaskExecutor, executor_for
from steadybeat.executors.registry import registry

logger = logging.getLogger(__name__)

_IMPORTS_LIBRARY = re.compile(r"^\s*(from|import)\s+django([._]tasks\b|\s+import\b.*\btasks\b)", re.MULTILINE)


def install(sources: Iterable[object]) -> None:
    """Register the tasks that these modules define or import, and have the registry look for others when asked."""
    registry.find_django_task = find
    for source in sources:
        for task in _tasks_in(source) if isinstance(source, ModuleType) else ():
            find(task.module_path)


def find(path: str) -> type[TaskExecutor] | None:
    """The executor for the task at this path."""
    if path not in registry.executors and (task := _task_at(path)):
        if task.queue_name != "default":
            registry.default_queues[path] = task.queue_name
        registry.executors.setdefault(path, executor_for(task))
    executor = registry.executors.get(path)
    return executor if executor and issubclass(executor, TaskExecutor) else None


def _task_at(path: str) -> Any:
    names = path.split(".")
    if not all(map(str.isidentifier, names)) or names[0] == "__main__":
        return None
    for split in range(len(names) - 1, 0, -1):  # The task may be inside a class.
        owner: Any = _module(".".join(names[:split]), names[-1])
        for name in names[split:-1]:
            owner = vars(owner).get(name) if issubclass(type(owner), ModuleType | type) else None
        if issubclass(type(owner), ModuleType | type):
            # With `send_later = task(send)`, the path is that of the plain function.
            for task in _tasks_in(owner, first=names[-1]):
                if task.module_path == path:
                    return task
    return None


def _tasks_in(owner: object, first: str = "") -> Iterator[Any]:
    return filter(libraries.of_task, [vars(owner).get(first), *vars(owner).values()])


def _module(name: str, function: str) -> ModuleType | None:
    if sys.modules.get(name):
        return import_module(name)  # This waits if another thread is still importing it.
    return _import_if_it_defines(name, function)


@lru_cache(maxsize=1000)  # Workers ask again and again about code that they lack.
def _import_if_it_defines(name: str, function: str) -> ModuleType | None:
    if not _defines_task(name, function):
        return None
    try:
        return import_module(name)
    except (Exception, SystemExit):
        logger.exception("Cannot import %s, so this process lacks its task %s.", name, function)
        return None


def _defines_task(module: str, function: str) -> bool:
    with suppress(AttributeError, ImportError, SyntaxError, ValueError):  # It has no source that can be read.
        spec: Any = _spec_of(module)
        source = spec.loader.get_source(spec.name) or ""
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function:
                # A project may have a decorator of its own around Django's.
                is_decorated = any("task" in ast.unparse(each).lower() for each in node.decorator_list)
                if _IMPORTS_LIBRARY.search(source) or (is_decorated and apps.get_containing_app_config(module)):
                    return True
    return False


def _spec_of(module: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this does not import the packages that contain the module."""
    package, _, name = module.rpartition(".")
    if not package:
        return find_spec(name)
    folders = getattr(sys.modules.get(package), "__path__", None)
    folders = folders or getattr(_spec_of(package), "submodule_search_locations", None)
    return PathFinder.find_spec(name, list(folders)) if folders else None
