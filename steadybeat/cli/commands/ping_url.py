import sys

import click

from steadybeat.cli import project
from steadybeat.cli.terminal import say


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--rotate", is_flag=True, help="Replace the job's URL. The old one stops working at once.")
@click.option("--revoke", is_flag=True, help="Remove the job's URL, and make no new one.")
@click.option("--key", metavar="UUID", help="Use the key that a script has already. With -, read it from stdin.")
def command(name: str, rotate: bool, revoke: bool, key: str | None) -> None:
    """Make the URL that an outside job reports to. It is shown only once."""
    if revoke and (rotate or key is not None):
        raise click.UsageError("--revoke makes no new URL, so it goes with neither --rotate nor --key")
    project.open_ledger()
    from steadybeat.console.outside import addresses
    from steadybeat.ledger.errors import RefusedError
    from steadybeat.ledger.outside import keys

    if revoke:
        had_key = keys.revoke(name, actor=project.actor())
        say(f'Revoked the ping URL of "{name}"' if had_key else f'"{name}" has no ping URL')
        return
    if key == "-":
        key = sys.stdin.buffer.readline(1000).decode("utf-8-sig", errors="replace")
    try:
        made = keys.create(name, actor=project.actor(), rotate=rotate, key=key and key.strip())
    except keys.KeyExistsError as error:
        raise RefusedError(f"{error}, with --rotate") from None
    url = addresses.ping_url(made)
    click.echo(url)
    if url.startswith("/"):
        click.echo("Put the console's address before this path, or set STEADYBEAT_CONSOLE_URL.", err=True)
    click.echo("Copy it now: only a hash of its key is kept.", err=True)
