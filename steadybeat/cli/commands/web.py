import logging
import signal
import sys
import time

import click
from django import db

from steadybeat.cli import ports, project, roles
from steadybeat.cli.failures import without_passwords
from steadybeat.config import ConfigError, logs, web


@click.command()
@click.option("--host", default=ports.LOOPBACK, metavar="ADDRESS", help="Where to listen (127.0.0.1).")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, metavar="N", help="The port (8000).")
@click.option("--workers", type=click.IntRange(1, 64), default=2, metavar="N", help="Processes of four threads (2).")
@click.option(
    "--wait-for-servers", "waits", is_flag=True, help="Wait for the database and its migrations, instead of exiting."
)
def command(host: str, port: int, workers: int, waits: bool) -> None:
    """Serve the console, the REST API, metrics and health checks."""
    if not project.is_standalone():
        raise ConfigError('a Django project serves the console itself: include "steadybeat.console.urls" in its URLs')
    app = project.celery_app()
    from steadybeat.console.standalone import server
    from steadybeat.tasks import discovery, preflight

    logs.configure(lambda: None, logging.INFO)
    preflight.check_settings()
    web.secret_key()
    web.proxy_count()
    _check_database(waits=waits)
    discovery.load_modules(app)
    # Bound here, since gunicorn would try for five seconds and then report a bare error number.
    listener = ports.listening_socket(host, port)
    roles.console_logger().info("The console is ready on %s, port %d.", host, port)
    server.serve(listener, workers=workers)


def _check_database(*, waits: bool) -> None:
    """Not the broker: the console must come up without it, in order to show that it is down."""
    from steadybeat.tasks import preflight

    # As a container's first process, it would ignore a signal that has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    reported: set[str] = set()
    while True:
        try:
            return preflight.check_database()
        except (ConfigError, db.Error) as error:
            if not waits:
                raise
            if str(error) not in reported:
                reported.add(str(error))
                roles.console_logger().warning("Waiting: %s", without_passwords(str(error)))
        db.connections.close_all()
        time.sleep(roles.RETRY_SECONDS)
