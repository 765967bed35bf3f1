import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click
from django import db
from django.conf import ENVIRONMENT_VARIABLE

from steadybeat.cli import project, roles
from steadybeat.cli.commands.migrate import migrate
from steadybeat.cli.supervisor import Child, Supervisor
from steadybeat.config import ConfigError, list_option, logs, number_option, servers

if TYPE_CHECKING:
    from celery import Celery

JOB_FILE_SUFFIXES = (".yaml", ".yml", ".json")


@click.command()
@click.argument("sources", nargs=-1, metavar="[MODULE_OR_FILE]...")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, metavar="N", help="The console's port (8000).")
def command(sources: tuple[str, ...], port: int) -> None:
    """Migrate, load modules and job files, and run every process.

    Ctrl-C stops them all, once the runs in progress have finished.
    """
    files = [source for source in sources if source.lower().endswith(JOB_FILE_SUFFIXES)]
    app = project.celery_app()
    logger = roles.console_logger()
    grace = number_option("STOP_SECONDS", 20, least=0)
    _add_modules([source for source in sources if source not in files])
    environment = _environment_of_children()
    migrate()
    roles.prepare(waits=False)
    logger.info("Database: %s. Broker: %s.", _database_name(), _broker_name(app))
    _apply(files, logger)
    db.connections.close_all()
    Supervisor(children(port), environment=environment, grace=grace, logger=logger).run()


def children(port: int) -> list[Child]:
    # A server that is away when a child starts again is waited for.
    shared = ["--wait-for-servers", "--loglevel=INFO"]
    return [
        Child("beat", ["beat", *shared], "sends jobs as they fall due"),
        Child("worker", ["worker", *shared, "--job-queues", "--without-mingle"], "executes them"),
    ]


def _add_modules(modules: Sequence[str]) -> None:
    """Through the environment, which the children inherit."""
    if unlistable := next((module for module in modules if "," in module), None):
        raise ConfigError(f'"{unlistable}" has a comma in its name; separate modules with spaces')
    os.environ["STEADYBEAT_MODULES"] = ",".join(dict.fromkeys([*list_option("MODULES"), *modules]))
    if ignored := [module for module in modules if module not in list_option("MODULES")]:
        raise ConfigError(f"the project's settings define STEADYBEAT_MODULES, so add {', '.join(ignored)} there")


def _environment_of_children() -> dict[str, str]:
    if project.is_standalone():
        # What a body logs is kept with its run, and would drown the line that each run gets here.
        return {"STEADYBEAT_LOG_RUN_OUTPUT": str(logs.console_level() == logging.DEBUG), **os.environ}
    if not project.settings_module():
        raise ConfigError(f'"up" starts other processes, which need a settings module; set {ENVIRONMENT_VARIABLE}')
    # As manage.py has arranged them.
    return {**os.environ, ENVIRONMENT_VARIABLE: project.settings_module(), "PYTHONPATH": os.pathsep.join(sys.path)}


def _apply(files: Sequence[str], logger: logging.Logger) -> None:
    from steadybeat.cli.applying import apply_files

    if files:
        # Through the log, which may be JSON.
        with redirect_stdout(io.StringIO()) as report:
            apply_files(files)
        *changes, summary = report.getvalue().splitlines()
        logger.info("%s", "\n".join([f"Applied {', '.join(files)}: {summary}", *changes]))


def _database_name() -> str:
    from steadybeat.ledger import database

    current = database.connection()
    return f"{current.display_name}, {current.settings_dict['NAME']}"


def _broker_name(app: "Celery") -> str:
    connection = app.connection_for_write()
    is_embedded = project.is_standalone() and connection.transport_cls == servers.EMBEDDED_BROKER_SCHEME
    return "embedded" if is_embedded else connection.as_uri()
