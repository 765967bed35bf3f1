"""The executors that this process has loaded."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from steadybeat.executors.contract import Executor, Hooks, class_path
from steadybeat.executors.text import suggestion

CELERY_PREFIX = "celery:"
"""Marks a job's executor as a plain Celery task."""
FUNCTION_PREFIX = "task:"
"""The prefix of the `type` of an executor that is generated for a function."""
WORKFLOW = "builtin:workflow"
"""The executor of a job that has `steps`."""
WAIT = "builtin:wait"
"""Stands for the executor of a step that has no body."""

_temporary: ContextVar[dict[str, type[Executor]] | None] = ContextVar("steadybeat_temporary_executors", default=None)


class LoadError(Exception):
    """A user's module cannot be imported, or defines an invalid executor or scheduler."""


class Registry:
    def __init__(self) -> None:
        self.executors: dict[str, type[Executor]] = {}
        self.hooks: dict[str, Hooks] = {}
        """By job name, for every job declared in code."""
        self.celery_tasks: Callable[[], Collection[str]] = tuple
        self.find_celery_task: Callable[[str], Any] = lambda name: None
        self.find_django_task: Callable[[str], type[Executor] | None] = lambda path: None
        """Registers and returns the executor for the task of `django.tasks` that has this dotted path."""
        self.beat_entries: Callable[[], Collection[str]] = tuple
        """The names in Celery's `beat_schedule`."""
        self.default_queues: dict[str, str] = {}
        """By executor: the queue that its code names, for jobs that name none."""

    def register(self, executor: type[Executor]) -> None:
        _check(executor)
        first = self.executors.setdefault(executor.type, executor)
        if first is not executor:
            raise LoadError(
                f'two executors have the type "{executor.type}": {class_path(first)} and {class_path(executor)}'
            )

    @contextmanager
    def temporarily_registered(self, *executors: type[Executor]) -> Iterator[None]:
        """Make `find` return these executors within the block, and only in the calling context."""
        for executor in executors:
            _check(executor)
        token = _temporary.set((_temporary.get() or {}) | {executor.type: executor for executor in executors})
        try:
            yield
        finally:
            _temporary.reset(token)

    def find(self, name: str) -> type[Executor] | None:
        """The executor of this type or class path, or for this Django task. A job cannot name any other code."""
        if (temporary := _temporary.get()) and name in temporary:
            return temporary[name]
        return (
            self.executors.get(name)
            or next((executor for executor in list(self.executors.values()) if class_path(executor) == name), None)
            or self.find_django_task(name)
        )

    def known_name(self, name: str) -> str:
        """As `canonical_name`, but "" for an unknown one."""
        if executor := self.find(name):
            return executor.type
        if name.startswith(CELERY_PREFIX) and name != CELERY_PREFIX:
            return name
        return CELERY_PREFIX + name if name in self.celery_tasks() else ""

    def canonical_name(self, name: str) -> str:
        """The name under which a job stores its executor. Raises ValueError if no executor or Celery task has it."""
        if known := self.known_name(name):
            return known
        hint = suggestion(name, [*(each for each in self.executors if each != WORKFLOW), *self.celery_tasks()])
        raise ValueError(f'no executor "{name}"{hint or "; load its module with STEADYBEAT_MODULES"}')


def _check(executor: type[Executor]) -> None:
    if not isinstance(executor.type, str) or not executor.type.strip():
        raise LoadError(f'{class_path(executor)} needs a type, such as type = "{executor.__name__.lower()}"')
    if executor.execute is Executor.execute and executor.do_execute is Executor.do_execute:
        raise LoadError(f"{class_path(executor)} must define do_execute or execute")
    if executor.Settings and not hasattr(executor.Settings, "model_validate"):
        raise LoadError(f"{class_path(executor)}.Settings must be a pydantic BaseModel")


registry = Registry()


def django_task_path(value: Any) -> str:
    """The dotted path of a task of `django.tasks` or its backport. Empty for any other value."""
    is_task = hasattr(type(value), "enqueue") and hasattr(type(value), "module_path")
    return str(value.module_path) if is_task else ""
