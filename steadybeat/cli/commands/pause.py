import click

from steadybeat.cli import project
from steadybeat.cli.terminal import counted, say


@click.command()
@click.argument("name", metavar="JOB")
def command(name: str) -> None:
    """Stop a job from firing until it is resumed."""
    project.open_ledger()
    from steadybeat.ledger import operations, queries, workload
    from steadybeat.ledger.db import database
    from steadybeat.ledger.models import Status, Trigger

    job = operations.pause(name, actor=project.actor())
    load = workload.workload_of(job, database.now())
    # Runs that were not enqueued go on even if they have not started.
    unaffected = queries.admitted([job.pk]).exclude(trigger=Trigger.ENQUEUED, status=Status.QUEUED).count()
    clauses = [f'"{job.name}" is paused']
    if unaffected:
        clauses.append(f"{counted(unaffected, 'run')} under way will go on")
    if (held := load.unfinished - unaffected) > 0:
        is_capped = workload.COUNT_LIMIT in (load.waiting, load.delayed)
        clauses.append(f"{'at least ' * is_capped}{counted(held, 'enqueued run')} will wait until it is resumed")
    say("; ".join(clauses))
