import click

from steadybeat.cli import project
from steadybeat.cli.terminal import local_time, say


@click.command()
@click.argument("run_id", metavar="RUN")
def command(run_id: str) -> None:
    """Cancel a queued run, or stop a running one."""
    project.open_ledger()
    from steadybeat.ledger import operations, queries

    job = queries.get_run(run_id).job
    run = operations.cancel(run_id, actor=project.actor())
    if run.is_finished or not run.cancel_at:
        say(f'Cancelled run {run.id} of "{job.label}"')
    elif job.is_workflow:
        say(f'Asked run {run.id} of "{job.label}" to stop; its steps with "run_if: always" still run')
    else:
        say(f'Asked run {run.id} of "{job.label}" to stop; it is killed at {local_time(run.cancel_at, job.zone)}')
