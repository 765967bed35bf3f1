from functools import partial
from typing import TYPE_CHECKING

import click

from steadybeat.cli import project
from steadybeat.cli.terminal import counted, say

if TYPE_CHECKING:
    from steadybeat.ledger.models import Job


@click.command()
@click.argument("names", metavar="JOB...", nargs=-1, required=True)
def command(names: tuple[str, ...]) -> None:
    """Stop jobs from firing until they are resumed."""
    project.open_ledger()
    from steadybeat.cli.bulk.jobs import conclude
    from steadybeat.ledger import operations, queries
    from steadybeat.ledger.bulk.jobs import act_on_each

    report = act_on_each(names, partial(operations.pause, actor=project.actor(), must_change=True))
    for job in report.done.values():
        _describe(job, "is paused")
    for name in report.unchanged:
        _describe(queries.get_job(name), "was paused already")
    conclude(report, names, verb="Paused", unchanged="paused already")


def _describe(job: "Job", state: str) -> None:
    from steadybeat.ledger import queries, workload
    from steadybeat.ledger.db import database
    from steadybeat.ledger.models import Status, Trigger

    load = workload.workload_of(job, database.now())
    # Runs that were not enqueued go on even if they have not started.
    unaffected = queries.admitted([job.pk]).exclude(trigger=Trigger.ENQUEUED, status=Status.QUEUED).count()
    clauses = [f'"{job.name}" {state}']
    if unaffected:
        clauses.append(f"{counted(unaffected, 'run')} under way will go on")
    if (held := load.unfinished - unaffected) > 0:
        is_capped = workload.COUNT_LIMIT in (load.waiting, load.delayed)
        clauses.append(f"{'at least ' * is_capped}{counted(held, 'enqueued run')} will wait until it is resumed")
    say("; ".join(clauses))
