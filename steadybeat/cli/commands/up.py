import io
import logging
import os
import secrets
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from django import db
from django.conf import ENVIRONMENT_VARIABLE

from steadybeat.cli import ports, project, services
from steadybeat.cli.commands.migrate import apply_migrations
from steadybeat.cli.supervisor import Child, Supervisor
from steadybeat.config import ConfigError, list_option, logs, mode, number_option, servers, sso, web
from steadybeat.executors.crontab import syntax as crontab
from steadybeat.tasks.project import celery_app

if TYPE_CHECKING:
    from celery import Celery

JOB_FILE_SUFFIXES = (".yaml", ".yml", ".json")
CONSOLE_PORT = 8000
FLOWER_PORT = 5555
FIRST_USER = "admin"


@click.command()
@click.argument("sources", nargs=-1, metavar="[MODULE_OR_FILE]...")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="The console's port (8000, or the next free).")
@click.option("--flower", "with_flower", is_flag=True, help="Also start Flower, and link to it from the console.")
def command(sources: tuple[str, ...], port: int | None, with_flower: bool) -> None:
    """Migrate, load modules and job files, and run it all.

    Jobs that were deleted from the files are retired.

    Ctrl-C stops every process. Runs in progress get 20 seconds to finish, or STEADYBEAT_STOP_SECONDS.
    """
    files = [source for source in sources if source.lower().endswith(JOB_FILE_SUFFIXES)]
    _refuse_crontabs(sources)
    app = celery_app()
    logger = services.console_logger()
    grace = number_option("STOP_SECONDS", 20, least=0)
    _add_modules([source for source in sources if source not in files])
    console_port = _console_port(port)
    flower_port = ports.first_free(FLOWER_PORT, besides=console_port) if with_flower else 0
    if flower_port:
        os.environ["STEADYBEAT_FLOWER_URL"] = f"http://{ports.LOOPBACK}:{flower_port}"
    if console_port:  # So that alerts link to their runs.
        os.environ.setdefault("STEADYBEAT_CONSOLE_URL", f"http://{ports.LOOPBACK}:{console_port}")
    environment = _environment_of_children()
    _check_options()
    apply_migrations()
    services.prepare(waits=False)
    logger.info("Database: %s. Broker: %s.", _database_name(), _broker_name(app))
    _apply(files, logger)
    if console_port and sso.allows_passwords():
        _create_first_administrator()
    db.connections.close_all()
    Supervisor(_children(console_port, flower_port), environment=environment, grace=grace, logger=logger).run()


def _refuse_crontabs(sources: Sequence[str]) -> None:
    """A crontab has no suffix to know it by, and would be taken for a module."""
    for path in map(Path, sources):
        with suppress(OSError):
            if path.suffix == ".py" or not path.is_file():
                continue
            with path.open("rb") as stream:
                if advice := crontab.advice_if_crontab(path, stream.read(crontab.SIZE_LIMIT)):
                    raise ConfigError(f"{path}: {advice}")


def _children(console_port: int, flower_port: int) -> list[Child]:
    """A port of 0 leaves that server out."""
    # A restarted child waits for the database and the broker if they are down.
    shared = ["--wait-for-servers", "--loglevel=INFO"]
    served = [
        ("console", "web", console_port, f"{web.public_address().path}/"),
        ("Flower", "flower", flower_port, "/"),
    ]
    return [
        Child("beat", ["beat", *shared], "sends jobs as they fall due"),
        Child("worker", ["worker", *shared, "--job-queues", "--without-mingle"], "executes them"),
        *(
            Child(name, [role, "--wait-for-servers", f"--port={port}"], f"open http://{ports.LOOPBACK}:{port}{path}")
            for name, role, port, path in served
            if port
        ),
    ]


def _console_port(wanted: int | None) -> int:
    """Returns 0 in a host project, which serves the console itself."""
    if not mode.is_standalone():
        return 0
    if wanted is None:
        return ports.first_free(CONSOLE_PORT)
    ports.listening_socket(ports.LOOPBACK, wanted).close()
    return wanted


def _create_first_administrator() -> None:
    from steadybeat.access import accounts, roles

    if accounts.users().exists():
        return
    password = secrets.token_urlsafe(15)
    accounts.create_user(FIRST_USER, password, roles.Role.ADMIN, actor=project.actor())
    text = (
        f"Log in to the console as {FIRST_USER} with the password {password}\n"
        f'It is shown only now. "steadybeat user set-password {FIRST_USER}" sets another.'
    )
    # Uses the log's format but bypasses the log level, since nobody could log in without this message.
    logs.console_handler().emit(logging.LogRecord("steadybeat.command", logging.INFO, "", 0, text, None, None))


def _check_options() -> None:
    """Fails at once on a bad option, which would otherwise make a child crash and restart in a loop."""
    from steadybeat.cli.checks import installation
    from steadybeat.tasks import alerting, probes

    installation.check_options()
    alerting.check_options()
    if mode.is_standalone():
        web.secret_key()
    if probes.chosen_port():
        raise ConfigError('unset STEADYBEAT_PROBE_PORT for "up", whose beat and worker cannot share a port')


def _add_modules(modules: Sequence[str]) -> None:
    """Adds the modules to STEADYBEAT_MODULES in the environment, which the children inherit."""
    if unlistable := next((module for module in modules if "," in module), None):
        raise ConfigError(f'"{unlistable}" has a comma in its name; separate modules with spaces')
    os.environ["STEADYBEAT_MODULES"] = ",".join(dict.fromkeys([*list_option("MODULES"), *modules]))
    if ignored := [module for module in modules if module not in list_option("MODULES")]:
        raise ConfigError(f"the project's settings define STEADYBEAT_MODULES, so add {', '.join(ignored)} there")


def _environment_of_children() -> dict[str, str]:
    if mode.is_standalone():
        # A job's log is stored with its run. Printing it too would bury the one-line summary of each run.
        return {"STEADYBEAT_LOG_RUN_OUTPUT": str(logs.console_level() == logging.DEBUG), **os.environ}
    if not mode.settings_module():
        raise ConfigError(f'"up" starts other processes, which need a settings module; set {ENVIRONMENT_VARIABLE}')
    # Pass on the settings module and the import path that manage.py has set up.
    return {**os.environ, ENVIRONMENT_VARIABLE: mode.settings_module(), "PYTHONPATH": os.pathsep.join(sys.path)}


def _apply(files: Sequence[str], logger: logging.Logger) -> None:
    from steadybeat.cli.apply import apply_files
    from steadybeat.ledger.jobs.from_files import Pruning

    if files:
        # Send the report to the logger, since the log format may be JSON.
        with redirect_stdout(io.StringIO()) as report:
            warnings = apply_files(files, pruning=Pruning.OR_WARN, modules=list_option("MODULES"))
        *changes, summary = report.getvalue().splitlines()
        logger.info("%s", "\n".join([f"Applied {', '.join(files)}: {summary}", *changes]))
        for warning in warnings:
            logger.warning("%s", warning)


def _database_name() -> str:
    from steadybeat.ledger.db import database

    current = database.connection()
    return f"{current.display_name}, {current.settings_dict['NAME']}"


def _broker_name(app: "Celery") -> str:
    connection = app.connection_for_write()
    is_embedded = mode.is_standalone() and connection.transport_cls == servers.EMBEDDED_BROKER_SCHEME
    return "embedded" if is_embedded else connection.as_uri()
