import click

from steadybeat.cli import project, repeats
from steadybeat.cli.terminal import say


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--wait", is_flag=True, help="Show the log, and exit non-zero unless the run succeeds.")
def command(run_id: str, wait: bool) -> None:
    """Start a waiting retry or a delayed run now, or the retries of a run's parts and steps."""
    project.open_ledger()
    from steadybeat.ledger.db import database
    from steadybeat.ledger.on_demand import delays, run_details

    run = delays.retry_now(run_id, actor=project.actor())
    waits = run_details.wait_of(run, run.job, database.now())
    due = "no longer waits to retry its parts or steps" if run.levels or run.steps_left else "is due now"
    say(f'Run {run.id} of "{run.job.label}" {due}.' + (f" {waits.sentence % waits.values}" if waits else ""))
    if wait:
        repeats.wait_for(run)
