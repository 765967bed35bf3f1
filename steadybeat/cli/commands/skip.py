import click

from steadybeat.cli import project
from steadybeat.cli.failures import parsed
from steadybeat.cli.terminal import local_time, say
from steadybeat.schedules import parse_instant


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--slot", metavar="TIME", help="Skip only if this is still the next slot, so that repeating is safe.")
def command(name: str, slot: str | None) -> None:
    """Skip a job's next slot, and only that one."""
    project.open_ledger()
    from steadybeat.ledger import operations, queries

    zone = queries.get_job(name).zone
    expected = None if slot is None else parsed("--slot", slot, lambda text: parse_instant(text, zone))
    run = operations.skip_next(name, actor=project.actor(), slot=expected)
    job = queries.get_job(name)
    next_run = f"next run {local_time(job.next_run_at, job.zone)}" if job.next_run_at else "it has no later slot"
    say(f'Skipped {local_time(run.ready_at, job.zone)} of "{job.name}"; {next_run}')
