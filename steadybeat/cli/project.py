"""Opens the ledger for a command."""

import getpass
import os
from typing import TYPE_CHECKING

from steadybeat.cli.terminal import warn
from steadybeat.executors.registry import LoadError
from steadybeat.tasks.project import celery_app

if TYPE_CHECKING:
    from celery import Celery


def open_ledger(*, modules: bool = False) -> "Celery":
    """Like `celery_app`, but also checks the settings and the database. `modules` also imports the user's code."""
    app = celery_app()
    from steadybeat.tasks import discovery, preflight

    preflight.check_settings()
    preflight.check_database()
    if modules:
        discovery.load_modules(app)
    return app


def load_modules_if_possible(app: "Celery") -> None:
    """For a command that is needed most after a broken deploy."""
    from steadybeat.tasks import discovery

    try:
        discovery.load_modules(app)
    except LoadError as error:
        warn(f"some executors are not loaded: {error}")


def actor() -> str:
    """The current user's name in the audit trail."""
    return f"cli:{user_name()}"


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"
