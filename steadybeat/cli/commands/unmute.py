import click

from steadybeat.cli import project
from steadybeat.cli.terminal import say


@click.command()
@click.argument("name", metavar="[JOB]", required=False)
@click.option("--all", "everything", is_flag=True, help="End the mute that covers everything.")
def command(name: str | None, everything: bool) -> None:
    """End a mute early."""
    if (name is not None) == everything:
        raise click.UsageError("give either a job or --all")
    project.open_ledger()
    from steadybeat.alerts import mutes
    from steadybeat.ledger.db import database

    subject = "The platform" if everything else f'"{name}"'
    say(f"{subject} is no longer muted" if mutes.unmute(name, actor=project.actor()) else f"{subject} had no mute")
    if mutes.mute_of(None, database.now()):
        say('Everything is still muted; end that with "steadybeat unmute --all"')
