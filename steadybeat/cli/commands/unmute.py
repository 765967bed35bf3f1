import click

from steadybeat.cli import project
from steadybeat.cli.commands.mute import is_of_platform, platform_option, target_in_words
from steadybeat.cli.terminal import say


@click.command()
@click.argument("name", metavar="[NAME]", required=False)
@click.option("--all", "everything", is_flag=True, help="End the mute that covers everything.")
@platform_option
def command(name: str | None, everything: bool, of_platform: bool) -> None:
    """End the mute of a job or of a part of the platform early. What is still broken alerts now."""
    if (name is not None) == everything:
        raise click.UsageError("give either a job or --all")
    project.open_ledger()
    from steadybeat.alerts import mutes
    from steadybeat.ledger.db import database

    of_platform = is_of_platform(name, is_forced=of_platform)
    subject = "The platform" if everything else target_in_words(name, of_platform=of_platform)
    was_muted = mutes.unmute(name, actor=project.actor(), of_platform=of_platform)
    say(f"{subject} is no longer muted" if was_muted else f"{subject} had no mute")
    if mutes.mute_of(None, database.now()):
        say('Everything is still muted; end that with "steadybeat unmute --all"')
