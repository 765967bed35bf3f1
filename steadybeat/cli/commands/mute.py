import click

from steadybeat.cli import project
from steadybeat.cli.failures import parsed
from steadybeat.cli.terminal import local_time, say
from steadybeat.schedules import parse_duration, parse_instant, parse_zone


@click.command()
@click.argument("name", metavar="[JOB]", required=False)
@click.option("--all", "everything", is_flag=True, help="Mute every job, and the platform's own alerts.")
@click.option("--for", "length", metavar="DURATION", help="How long, such as 2h.")
@click.option("--until", metavar="TIME", help='Until when, such as "2027-01-31 09:00", in the job\'s zone.')
@click.option("--reason", default="", help="Shown to the others on call.")
def command(name: str | None, everything: bool, length: str | None, until: str | None, reason: str) -> None:
    """Hold back a job's alerts for a while. What is still broken afterwards alerts then."""
    if (name is not None) == everything:
        raise click.UsageError("give either a job or --all")
    if (length is None) == (until is None):
        raise click.UsageError("give either --for or --until")
    project.open_ledger()
    from steadybeat.alerts import mutes
    from steadybeat.ledger import queries
    from steadybeat.ledger.db import database
    from steadybeat.ledger.jobs import definition

    zone = parse_zone(definition.default_timezone()) if name is None else queries.get_job(name).zone
    if until is None:
        end = database.now() + parsed("--for", length or "", parse_duration)
    else:
        end = parsed("--until", until, lambda text: parse_instant(text, zone))
    mutes.mute(name, end, actor=project.actor(), reason=reason)
    subject = "Everything" if everything else f'"{name}"'
    say(f"{subject} is muted until {local_time(end, zone)}")
