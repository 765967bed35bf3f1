import click

from steadybeat.cli import project
from steadybeat.cli.terminal import local_time, say


@click.command()
@click.argument("name", metavar="JOB")
def command(name: str) -> None:
    """Let a paused or flagged job fire again, from now on."""
    project.open_ledger()
    from steadybeat.ledger import operations
    from steadybeat.tasks.bridge.states import States

    job = operations.resume(name, actor=project.actor())
    next_run = f"; next run {local_time(job.next_run_at, job.zone)}" if job.next_run_at else ""
    say(f'"{job.name}" is {States().in_words(job)}{next_run}' + (f": {job.problem}" if job.problem else ""))
