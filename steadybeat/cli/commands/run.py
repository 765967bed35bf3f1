import click

from steadybeat.cli import project
from steadybeat.cli.terminal import say


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--wait", is_flag=True, help="Show the log, follow retries, and exit non-zero unless it succeeds.")
@click.pass_context
def command(ctx: click.Context, name: str, wait: bool) -> None:
    """Run a job now, even a paused one."""
    project.open_ledger()
    from steadybeat.cli import follow
    from steadybeat.ledger import operations, queries
    from steadybeat.ledger.models import Status

    job = queries.get_job(name)
    run = operations.run_now(name, actor=project.actor())
    if run.is_finished:
        say(f'Run {run.id} of "{job.name}" was {run.status}: {run.reason} (overlap: {job.policy.overlap})')
    else:
        say(f'Queued run {run.id} of "{job.name}"' + (f", {run.reason}" if run.reason else ""))
        follow.warn_if_nothing_can_run(job)
        if wait:
            with follow.watching('the run goes on, as "steadybeat runs" shows'):
                run = follow.follow_attempts(run, job)
    if wait and run.status != Status.SUCCEEDED:
        ctx.exit(1)
