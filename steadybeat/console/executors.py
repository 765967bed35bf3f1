"""Loads and lists the executors and Celery tasks that the console offers."""

import inspect
import logging
from dataclasses import dataclass
from functools import cache

from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.config import ConfigError, flag_option
from steadybeat.console.authors import author_of
from steadybeat.executors.contract import Executor, display_name
from steadybeat.executors.registry import CELERY_PREFIX, LoadError, registry
from steadybeat.ledger.authoring import calls
from steadybeat.ledger.authoring.author import Author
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
    is_usable: bool = False
    """The principal may create a job with it."""

    @property
    def is_task(self) -> bool:
        return self.key.startswith(CELERY_PREFIX)


def available_executors(principal: Principal) -> list[ExecutorInfo]:
    """Executors, sorted by their name in the active language, then Celery tasks, which only a global role may know."""
    scope = principal.scope
    executors = [
        _described(executor, author_of(principal))
        for executor in list(registry.executors.values())
        if (executor.listed if scope.is_everything else calls.is_offered(executor, scope.teams or ()))
    ]
    tasks = [
        ExecutorInfo(CELERY_PREFIX + name, name, is_usable=principal.has_role(Role.ADMIN))
        for name in sorted(registry.celery_tasks())
        if scope.is_everything and not name.startswith("celery.")
    ]
    return [*sorted(executors, key=lambda entry: entry.name.casefold()), *tasks]


def _described(executor: type[Executor], author: Author) -> ExecutorInfo:
    is_barred = executor.runs_code and not flag_option("ALLOW_CONSOLE_COMMANDS")
    is_for_its_teams = bool(author.teams) and calls.is_offered(executor, author.teams) and not executor.runs_code
    return ExecutorInfo(
        executor.type,
        display_name(executor),
        inspect.cleandoc(executor.__doc__ or "").split("\n\n")[0],
        tuple(executor.Settings.model_fields) if executor.Settings else (),
        is_barred,
        not is_barred and (author.is_global or is_for_its_teams),
    )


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
