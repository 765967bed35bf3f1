"""Loads users' code into a process."""

import threading
from contextlib import suppress
from functools import cache

from celery import Celery
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import import_string, module_has_submodule
from django.utils.translation import gettext_lazy

from steadybeat.config import flag_option, list_option
from steadybeat.executors import loading
from steadybeat.executors.builtin import Command, Http
from steadybeat.executors.builtin.external import External
from steadybeat.executors.builtin.workflow import Workflow
from steadybeat.executors.registry import registry
from steadybeat.executors.scheduler.service import schedulers
from steadybeat.tasks.manage.executor import Manage

_loaded_app: Celery | None = None
_loading = threading.RLock()


@cache
def load_modules(app: Celery) -> None:
    """Import entry points, each installed app's `jobs.py` and STEADYBEAT_MODULES. Raises LoadError."""
    global _loaded_app
    sources = loading.import_sources([*_in_apps("jobs"), *list_option("MODULES")])
    registry.celery_tasks = cache(lambda: _task_names(app))
    registry.beat_entries = lambda: _beat_entries(app)
    _register_built_ins()
    loading.register_executors(sources)
    if Manage.type not in registry.executors:  # A project's own executor may have had this type first.
        registry.register(Manage)
    if _runs_django_tasks():
        from steadybeat.django_tasks import finding  # It needs Django 6 or the backport.

        finding.install([*sources, *loading.import_sources(_in_apps("tasks"))])
    schedulers.load(sources)
    _loaded_app = app


def load_once(app: Celery) -> None:
    """For a process that no Steadybeat command has started, such as a host's web server, from any of its threads."""
    with _loading:
        if registry.celery_tasks is tuple:  # Still the default, so nothing has loaded the modules.
            load_modules(app)


def loaded_app() -> Celery | None:
    """The app that `load_modules` last loaded, or None if this process has not loaded users' code."""
    return _loaded_app


def _in_apps(module: str) -> list[str]:
    return [f"{each.name}.{module}" for each in apps.get_app_configs() if module_has_submodule(each.module, module)]


def _runs_django_tasks() -> bool:
    for backend in getattr(settings, "TASKS", {}).values():
        with suppress(ImportError, KeyError):  # Django reports these when the backend is used.
            if getattr(import_string(backend["BACKEND"]), "runs_on_steadybeat", False):
                return True
    return False


def _register_built_ins() -> None:
    # The `executors` package can import neither the options nor Django, so these values are set here.
    Http.allows_link_local = flag_option("HTTP_ALLOW_LINK_LOCAL")
    Command.name = gettext_lazy("Run a command")
    Http.name = gettext_lazy("Send an HTTP request")
    External.name = gettext_lazy("Watch an outside job")
    Workflow.name = gettext_lazy("Workflow")
    loading.register_executors([Command, External, Http, Workflow])


def _beat_entries(app: Celery) -> list[str]:
    app.finalize()  # `add_periodic_task` is usually called from a signal that this sends.
    return [str(name) for name in app.conf.beat_schedule]


def _task_names(app: Celery) -> frozenset[str]:
    app.loader.import_default_modules()
    return frozenset(name for name in app.tasks if not name.startswith("steadybeat."))
