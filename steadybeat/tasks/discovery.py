"""Loads users' code into a process."""

from functools import cache

from celery import Celery
from django.apps import apps
from django.utils.module_loading import module_has_submodule

from steadybeat.config import list_option
from steadybeat.executors import loading
from steadybeat.executors.registry import registry
from steadybeat.tasks import signals


@cache
def load_modules(app: Celery) -> None:
    """Import entry points, each installed app's `jobs.py` and STEADYBEAT_MODULES. Raises LoadError."""
    in_apps = [
        f"{config.name}.jobs" for config in apps.get_app_configs() if module_has_submodule(config.module, "jobs")
    ]
    sources = loading.import_sources([*in_apps, *list_option("MODULES")])
    registry.celery_tasks = cache(lambda: _task_names(app))
    loading.register_executors(sources)
    signals.modules_loaded.send(None, app=app, sources=sources)


def _task_names(app: Celery) -> frozenset[str]:
    app.loader.import_default_modules()
    return frozenset(name for name in app.tasks if not name.startswith("steadybeat."))
