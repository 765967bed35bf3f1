import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import counted, local_time, say


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--job", "name", metavar="JOB", help="Cancel all of this job's waiting runs.")
@click.option("--backfill", is_flag=True, help="The whole backfill that RUN belongs to, or only the backfills of JOB.")
@click.option("--running", is_flag=True, help="Also stop those that are running.")
@click.option("--dry-run", is_flag=True, help="Count them, and cancel none.")
def command(run_id: str | None, name: str | None, backfill: bool, running: bool, dry_run: bool) -> None:
    """Cancel or stop a run, or cancel a backfill or a job's waiting runs."""
    if (run_id is None) == (name is None):
        raise click.UsageError("give either a RUN or --job JOB")
    if run_id is not None and not backfill:
        if running or dry_run:
            raise click.UsageError("--running and --dry-run need --job or --backfill")
        _cancel_one(run_id)
        return
    project.open_ledger()
    from steadybeat.ledger import queries
    from steadybeat.ledger.bulk import cancelling

    if run_id is not None:
        selection = cancelling.Selection.backfill_of(queries.get_run(run_id))
    else:
        selection = cancelling.Selection(queries.get_job(name or ""), only_backfills=backfill)
    runs = "waiting backfill run" if backfill else "waiting run"
    if dry_run:
        stopping = f", and stop {selection.running().count():,} running" if running else ""
        say(f'Would cancel {counted(selection.waiting().count(), runs)} of "{selection.job.label}"{stopping}')
        return
    done = cancelling.cancel(selection, actor=project.actor(), running=running)
    clauses = [f'Cancelled {counted(done.cancelled, runs)} of "{selection.job.label}"']
    if done.asked_to_stop:
        clauses.append(f"asked {done.asked_to_stop:,} running to stop")
    if done.still_running:
        clauses.append(f"{done.still_running:,} running will go on, unless you add --running")
    say("; ".join(clauses))
    if done.still_waiting:
        raise Failure(f"{counted(done.still_waiting, 'run')} could not be cancelled, being locked; try again")


def _cancel_one(run_id: str) -> None:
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
