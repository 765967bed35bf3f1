import click

from steadybeat.cli import project
from steadybeat.cli.terminal import local_time, say


@click.command()
@click.argument("name", metavar="JOB")
def command(name: str) -> None:
    """Skip a job's next slot, and only that one."""
    project.open_ledger()
    from steadybeat.ledger import operations, queries

    run = operations.skip_next(name, actor=project.actor())
    job = queries.get_job(name)
    next_run = f"next run {local_time(job.next_run_at, job.zone)}" if job.next_run_at else "it has no later slot"
    say(f'Skipped {local_time(run.ready_at, job.zone)} of "{job.name}"; {next_run}')
