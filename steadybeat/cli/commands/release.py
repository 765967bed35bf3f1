import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure
from steadybeat.cli.holds import options, report
from steadybeat.cli.terminal import say


@click.command()
@options.team_and_tag
@click.option("--all", "every_hold", is_flag=True, help="End every hold.")
def command(team: str | None, tag: str | None, every_hold: bool) -> None:
    """End the hold that was made with the same options. Without any, the one on everything, or the only one."""
    is_named = team is not None or tag is not None
    if every_hold and is_named:
        raise click.UsageError("give either --all, or --team and --tag")
    project.open_ledger()
    from steadybeat.ledger.holds import finding, holding
    from steadybeat.ledger.models import EVERYTHING

    holds = list(finding.in_force())
    targets = [(team, tag)]
    if every_hold or (len(holds) == 1 and not is_named):
        targets = [(hold.team or None, hold.tag or None) for hold in holds]
    ended = [hold for team, tag in targets if (hold := holding.release(actor=project.actor(), team=team, tag=tag))]
    if not ended and (others := [report.release_command(hold) for hold in finding.in_force()]):
        raise Failure("\n  ".join(["No such hold, so nothing was released. These end the holds in force:", *others]))
    for hold in ended:
        say(f"The hold on {hold.subject} has ended.")
    if not ended:
        say("Nothing is on hold.")
    report.print_in_force(EVERYTHING)
