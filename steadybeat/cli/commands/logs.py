import uuid
from functools import partial
from typing import TYPE_CHECKING

import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import json_option, local_time, print_json, say

if TYPE_CHECKING:
    from steadybeat.ledger.models import Run


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--follow", "-f", "keep_following", is_flag=True, help="Go on until the run ends.")
@json_option
def command(run_id: str, keep_following: bool, as_json: bool) -> None:
    """Show a run's log, then its output or error. A workflow's log has its steps' too.

    RUN is a run's id, or a job's name for its latest run that has started.
    """
    app = project.open_ledger()
    from steadybeat.cli import follow, run_report
    from steadybeat.cli.transcript import Entry, Transcript
    from steadybeat.ledger import shapes
    from steadybeat.ledger.on_demand import run_details
    from steadybeat.ledger.workflows import graph

    run = _run_named(run_id)
    job = run.job
    if run.parameters or job.settings:
        project.load_modules_if_possible(app)  # Executors say which settings are secret.
    lines: list[Entry] = []
    on_line = lines.append if as_json else partial(run_report.print_line, zone=job.zone)
    if not as_json:
        time = local_time(run.scheduled_for or run.requested_at, job.zone)
        say(f"{job.label}, attempt {run.attempt} for {time}")
        if workflow := graph.workflow_of(run):
            say(f"a step of run {workflow.id}")
        run_report.print_settings(run_details.settings_of(run, job).whole)
    if keep_following and not run.is_finished:
        with follow.watching("the run goes on"):
            run = follow.follow(run, on_line)
    else:
        transcript = Transcript(run)
        for line in transcript.read():
            on_line(line)
        run = transcript.run
    if as_json:
        log = [shapes.LogLine.data(line) | ({"step": line.step} if job.is_workflow else {}) for line in lines]
        print_json(run_details.run_detail(run, job) | {"log": log})
    else:
        if run.steps_left:
            say(run_report.step_counts(graph.outlines([run]).get(run.id, [])))
        run_report.print_outcome(run)
        if retry := follow.attempt_after(run):
            say(f"Attempt {retry.attempt} is run {retry.id}")


def _run_named(text: str) -> "Run":
    from steadybeat.ledger import queries

    try:
        run_id = uuid.UUID(text.strip())
    except ValueError:
        job = queries.get_job(text)
        if latest := queries.last_started(job):
            return latest
        raise Failure(f'no run of "{job.name}" has started yet') from None
    return queries.get_run(run_id)
