import click

from steadybeat.cli import project
from steadybeat.cli.failures import parsed
from steadybeat.cli.holds import options, report
from steadybeat.cli.terminal import counted, say, warn
from steadybeat.schedules import parse_duration


@click.command()
@click.option("--for", "length", metavar="DURATION", help="How long, such as 1h. Without it, until `release`.")
@options.team_and_tag
@click.option("--reason", default="", metavar="TEXT", help="Everyone whose jobs are held reads it, in every team.")
def command(length: str | None, team: str | None, tag: str | None, reason: str) -> None:
    """Start nothing new for a while. What is running ends, and then each job follows its misfire policy."""
    duration = None if length is None else parsed("--for", length, parse_duration)
    project.open_ledger()
    from steadybeat.ledger.holds import finding, holding
    from steadybeat.ledger.models import EVERYTHING

    before = {each.pk: report.described(each) for each in finding.in_force()}
    hold = holding.hold(actor=project.actor(), team=team, tag=tag, length=duration, reason=reason)
    if hold.pk in before:
        warn(f"this replaces an earlier hold. {before[hold.pk]}")
    say(report.described(hold))
    running = finding.running(hold, EVERYTHING).count()
    say(f"{counted(running, 'run')} under way will go on to the end." if running else "None of its jobs is running.")
