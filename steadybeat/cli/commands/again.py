from typing import Any

import click

from steadybeat.cli import job_filter, project, repeats
from steadybeat.cli.failures import Failure
from steadybeat.cli.search import run_filter


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--from", "from_step", metavar="STEP", help="Also repeat this step, and all after it.")
@click.option("--all", "everything", is_flag=True, help="Also repeat all that succeeded.")
@repeats.options
@click.option("--job", "name", metavar="JOB", help="Only this job's runs.")
@run_filter.options
@click.option("--dry-run", is_flag=True, help="With a filter: list the runs, and start none.")
@click.option("--yes", is_flag=True, help="With a filter: do not ask first.")
def command(
    *,
    run_id: str | None,
    from_step: str | None,
    everything: bool,
    even_if_changed: bool,
    wait: bool,
    name: str | None,
    dry_run: bool,
    yes: bool,
    **filters: Any,
) -> None:
    """Repeat what did not succeed: of one run, or of all that a filter shows."""
    if (run_id is not None) == (name is not None or any(filters.values())):
        raise click.UsageError("give either a RUN or a filter, such as --status failed,lost --since 1d")
    if run_id is not None:
        if dry_run:
            raise click.UsageError("--dry-run needs a filter, not a RUN")
        _repeat_one(run_id, from_step, everything=everything, even_if_changed=even_if_changed, wait=wait)
        return
    if everything or wait or from_step is not None:
        raise click.UsageError("--from, --all and --wait need a RUN")
    project.load_modules_if_possible(project.open_ledger())
    from steadybeat.cli.bulk.repeating import run_all_again

    job_filter.known_scope(filters["team"], filters["tags"])
    wanted = run_filter.wanted(name, **filters)
    run_all_again(wanted, even_if_changed=even_if_changed, dry_run=dry_run, is_confirmed=yes)


def _repeat_one(run_id: str, from_step: str | None, *, everything: bool, even_if_changed: bool, wait: bool) -> None:
    if everything and from_step is not None:
        raise Failure("give --from or --all, not both")
    project.load_modules_if_possible(project.open_ledger())
    from steadybeat.ledger import queries
    from steadybeat.ledger.db import database
    from steadybeat.ledger.on_demand import reruns

    run = queries.get_run(run_id)
    asked_at = database.now()
    with repeats.explaining_edits():
        repeat = reruns.run_again(
            run, actor=project.actor(), from_step=from_step, everything=everything, even_if_changed=even_if_changed
        )
    repeats.report(repeat, asked_at, wait=wait)
