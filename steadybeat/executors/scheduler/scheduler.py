"""A group of tasks that are declared in code."""

import re
from functools import cached_property
from typing import Any

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import class_path
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.scheduler.builder import SchedulerError
from steadybeat.executors.scheduler.task import Task
from steadybeat.executors.text import suggestion

RESERVED_NAME = "beat_schedule"
_NAME = re.compile(r"\w[\w-]{0,99}")


class Scheduler:
    """Subclass it, and register tasks in `configure`. Each becomes the job `<scheduler>.<task>`."""

    name: str = ""
    """Unique, and the same from one deploy to the next."""

    timezone: str | None = None
    """For the tasks that name none. Default: the project's."""

    is_registered = False
    """Whether the scheduler service has this instance."""

    def configure(self) -> None:
        """Register the tasks. Every process calls this, so it must give the same tasks each time."""
        raise SchedulerError(f"{class_path(type(self))} must define configure")

    def on_startup(self) -> Any:
        """Once in each worker's main process, before it takes runs."""

    def on_shutdown(self) -> Any:
        """Once in each worker's main process, after its last run or when the scheduler is removed."""

    def on_success(self, run: RunContext, output: Any) -> Any:
        """After any of its tasks has succeeded."""

    def on_error(self, run: RunContext, error: Exception) -> Any:
        """After an attempt of any of its tasks has failed."""

    def task(self, name: str) -> Task:
        self.check_name()
        if not isinstance(name, str) or not name or name != name.strip():
            raise SchedulerError(f'scheduler "{self.name}": a task\'s name is text without outer spaces, not {name!r}')
        if name in self._tasks:
            raise SchedulerError(f'scheduler "{self.name}": two tasks are named "{name}"')
        self._tasks[name] = Task(self, name)
        return self._tasks[name]

    def xtask(self, name: str) -> Task:
        """A task that is switched off."""
        return self.task(name).disable()

    def has_task(self, name: str) -> bool:
        return name in self._tasks

    def get_task(self, name: str) -> Task:
        if name not in self._tasks:
            hint = suggestion(name, self._tasks) if self._tasks else "; call configure() first"
            raise LookupError(f'scheduler "{self.name}" has no task "{name}"{hint}')
        return self._tasks[name]

    @property
    def tasks(self) -> list[Task]:
        return list(self._tasks.values())

    def specs(self) -> list[JobSpec]:
        """The jobs that it declares. Raises SchedulerError with whatever would stop a start-up, for all tasks."""
        specs, complaints = [], []
        for task in self.tasks:
            try:
                specs.append(task.spec())
            except SchedulerError as error:
                complaints.append(str(error))
        if complaints:
            raise SchedulerError("\n".join(complaints))
        return specs

    def check_name(self) -> None:
        path = class_path(type(self))
        if not self.name:
            raise SchedulerError(f'{path} needs a name, such as name = "{type(self).__name__.lower()}"')
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise SchedulerError(f'{path}: the name {self.name!r} must be up to 100 letters, digits, "_" and "-"')
        if self.name == RESERVED_NAME:
            raise SchedulerError(f'{path}: the name "{RESERVED_NAME}" is reserved for the entries of that setting')

    @cached_property
    def _tasks(self) -> dict[str, Task]:
        # Not set in __init__, which a subclass may replace.
        return {}
