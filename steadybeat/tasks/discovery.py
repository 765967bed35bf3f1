"""Loads users' code into a process."""

from functools import cache

from celery import Celery
from django.apps import apps
from django.utils.module_loading import module_has_submodule
from django.utils.translation import gettext_lazy

from steadybeat.config import flag_option, list_option
from steadybeat.executors import loading
from steadybeat.executors.builtin import Command, Http
from steadybeat.executors.registry import registry
from steadybeat.tasks import lifecycle


@cache
def load_modules(app: Celery) -> None:
    """Import entry points, each installed app's `jobs.py` and STEADYBEAT_MODULES. Raises LoadError."""
    in_apps = [
        f"{config.name}.jobs" for config in apps.get_app_configs() if module_has_submodule(config.module, "jobs")
    ]
    sources = loading.import_sources([*in_apps, *list_option("MODULES")])
    registry.celery_tasks = cache(lambda: _task_names(app))
    _register_built_ins()
    loading.register_executors(sources)
    lifecycle.modules_loaded.send(None, app=app, sources=sources)


def _register_built_ins() -> None:
    # Executors know neither options nor Django, so they get both from here.
    Http.allows_link_local = flag_option("HTTP_ALLOW_LINK_LOCAL")
    Command.name = gettext_lazy("Run a command")
    Http.name = gettext_lazy("Send an HTTP request")
    loading.register_executors([Command, Http])


def _task_names(app: Celery) -> frozenset[str]:
    app.loader.import_default_modules()
    return frozenset(name for name in app.tasks if not name.startswith("steadybeat."))
