import logging
import os
import re

import click

from steadybeat.cli import services
from steadybeat.config import logs, mode, sso


@click.command()
@click.option("--host", "--address", default="127.0.0.1", metavar="ADDRESS", help="Where to listen (127.0.0.1).")
@click.option("--port", type=click.IntRange(1, 65535), default=5555, metavar="N", help="The port (5555).")
@click.option("--url-prefix", "--url_prefix", default="", metavar="PATH", help="Serve under this path, as in /flower.")
@services.wait_for_servers
def command(host: str, port: int, url_prefix: str, waits: bool) -> None:
    """Serve Flower, Celery's live monitor.

    It takes the console's accounts and tokens, and respects their roles.
    """
    if not host.strip("[] "):  # Tornado would listen on every interface.
        raise click.BadParameter("it is empty", param_hint="--host")
    if not re.fullmatch(r"[\w/-]*", url_prefix, re.ASCII):
        raise click.BadParameter("use only letters, digits, - _ and /", param_hint="--url-prefix")
    prefix = url_prefix.strip("/")
    app = services.prepare(waits=waits)
    from steadybeat.access.sso import setup
    from steadybeat.console.flower import server

    setup.check_for_flower()
    if mode.is_standalone():
        logs.configure(lambda: None, logging.INFO)
    path = f"/{prefix}/" if prefix else "/"
    server.serve(
        app,
        host=host,
        port=port,
        prefix=prefix,
        by_password=mode.is_standalone() and sso.allows_passwords(),
        on_ready=lambda: services.console_logger().info("Flower is ready on %s, port %d, at %s", host, port, path),
    )
    # A normal exit joins Flower's threads, which can block indefinitely while the broker is down.
    os._exit(0)
