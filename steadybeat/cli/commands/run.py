import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure, parsed
from steadybeat.cli.terminal import say


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--set", "pairs", multiple=True, metavar="NAME=VALUE", help="A setting for this run alone. Repeatable.")
@click.option("--for", "time", metavar="TIME", help="The run's scheduled_for, in the job's zone. It starts now.")
@click.option("--wait", is_flag=True, help="Show the log, follow retries, and exit non-zero unless it succeeds.")
@click.pass_context
def command(ctx: click.Context, name: str, pairs: tuple[str, ...], time: str | None, wait: bool) -> None:
    """Run a job now, even a paused one."""
    texts = _texts(pairs)
    app = project.open_ledger(modules=bool(texts))
    from steadybeat.cli import follow
    from steadybeat.executors.jobs import parameters
    from steadybeat.ledger import operations, queries
    from steadybeat.ledger.models import Status
    from steadybeat.schedules import parse_instant

    job = queries.get_job(name)
    if not texts and job.schedule == "manual":  # Only such a job may lack required settings.
        project.load_modules_if_possible(app)
    run = operations.run_now(
        name,
        actor=project.actor(),
        settings=parameters.from_texts(job.name, job.executor, texts, job.spec.parameters_model if texts else None),
        scheduled_for=None if time is None else parsed("--for", time, lambda text: parse_instant(text, job.zone)),
    )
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


def _texts(pairs: tuple[str, ...]) -> dict[str, str]:
    texts = {}
    for pair in pairs:
        name, has_value, text = pair.partition("=")
        if not (name and has_value):
            raise Failure("--set takes NAME=VALUE, as in --set customer=42")
        if name in texts:
            raise Failure(f'--set gives "{name}" twice; write a list as {name}="[1, 2]"')
        texts[name] = text
    return texts
