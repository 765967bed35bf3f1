from functools import partial

import click

from steadybeat.cli import project
from steadybeat.cli.terminal import local_time, say


@click.command()
@click.argument("names", metavar="JOB...", nargs=-1, required=True)
def command(names: tuple[str, ...]) -> None:
    """Let paused or flagged jobs fire again, from now on."""
    project.open_ledger()
    from steadybeat.cli.bulk.jobs import conclude
    from steadybeat.ledger import operations, queries
    from steadybeat.ledger.bulk.jobs import act_on_each
    from steadybeat.tasks.bridge.states import States

    report = act_on_each(names, partial(operations.resume, actor=project.actor(), must_change=True))
    states = States()
    for job in [*report.done.values(), *map(queries.get_job, report.unchanged)]:
        text = f'"{job.name}" {"is" if job.name in report.done else "was not paused; it is"} {states.in_words(job)}'
        if job.on_hold:
            text += "; it waits until its hold ends"
        elif job.next_run_at:
            text += f"; next run {local_time(job.next_run_at, job.zone)}"
        say(text + (f": {job.problem}" if job.problem else ""))
    conclude(report, names, verb="Resumed", unchanged="not paused")
