"""Sets up Django and finds the Celery app: Steadybeat's own, or that of a host project."""

import getpass
import importlib.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE

from steadybeat.config import ConfigError, text_option
from steadybeat.config.mode import STANDALONE_SETTINGS, is_standalone, settings_module

if TYPE_CHECKING:
    from celery import Celery


def celery_app() -> "Celery":
    """The project's Celery app, with Django set up."""
    if not is_standalone():
        _set_up_host()
        return _host_app()
    os.environ[ENVIRONMENT_VARIABLE] = STANDALONE_SETTINGS
    # Never for a host: this app would take the place of its current one.
    from steadybeat.celery import app

    if not apps.ready:
        django.setup()
    return app


def open_ledger(*, modules: bool = False) -> "Celery":
    """As `celery_app`, once the database has proved usable. `modules` loads users' code too."""
    app = celery_app()
    from steadybeat.tasks import discovery, preflight

    preflight.check_settings()
    preflight.check_database()
    if modules:
        discovery.load_modules(app)
    return app


def actor() -> str:
    """Who acts, for the audit trail."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return f"cli:uid {os.getuid()}"


def _set_up_host() -> None:
    if not apps.ready:
        sys.path.append(str(Path.cwd()))  # As beside manage.py.
        try:
            django.setup()
        except ImportError as error:
            raise ConfigError(f'cannot load the Django project of "{settings_module()}": {error}') from None
    if not apps.is_installed("steadybeat"):
        raise ConfigError(
            f'add "steadybeat" to INSTALLED_APPS in {settings_module() or "the settings"}, '
            f"or unset {ENVIRONMENT_VARIABLE} to run Steadybeat on its own"
        )


def _host_app() -> "Celery":
    from celery import Celery

    from steadybeat.tasks.compat import celery

    if name := text_option("CELERY_APP") or _conventional_module():
        try:
            found = celery.find_app(name)
        except (ImportError, AttributeError) as error:
            raise ConfigError(f'cannot load the Celery app "{name}": {error}; see STEADYBEAT_CELERY_APP') from None
        if not isinstance(found, Celery):
            raise ConfigError(f'"{name}" is not a Celery app; see STEADYBEAT_CELERY_APP')
        return found
    current = celery.current_app()
    if celery.is_made_up(current):
        raise ConfigError(
            "this Django project has no Celery app: create one in celery.py beside its settings, "
            'or name it with STEADYBEAT_CELERY_APP, as in "mysite.celery:app"'
        )
    return current


def _conventional_module() -> str:
    """The `celery` module of the nearest package around the settings."""
    package = settings_module()
    while package := package.rpartition(".")[0]:
        if importlib.util.find_spec(f"{package}.celery"):
            return f"{package}.celery"
    return ""
