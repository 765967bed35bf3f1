from functools import partial

import click

from steadybeat.cli import project
from steadybeat.cli.terminal import json_option, local_time, print_json, say


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--follow", "-f", is_flag=True, help="Go on until the run ends.")
@json_option
def command(run_id: str, follow: bool, as_json: bool) -> None:
    """Show a run's log, then its output or error."""
    project.open_ledger()
    from steadybeat.cli import following, run_report
    from steadybeat.ledger import history
    from steadybeat.ledger.models import LogLine

    run = history.get_run(run_id)
    job = run.job
    lines: list[LogLine] = []
    on_line = lines.append if as_json else partial(run_report.print_line, zone=job.zone)
    if not as_json:
        say(f"{job.name}, attempt {run.attempt} for {local_time(run.scheduled_for or run.created_at, job.zone)}")
    if follow and not run.is_finished:
        with following.watching("the run goes on"):
            run = following.follow(run, on_line)
    else:
        for line in history.log_of(run):
            on_line(line)
    if as_json:
        print_json(history.run_data(run, job) | {"log": [history.line_data(line) for line in lines]})
    else:
        run_report.print_outcome(run)
        if retry := following.attempt_after(run):
            say(f"Attempt {retry.attempt} is run {retry.id}")
