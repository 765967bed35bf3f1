import click

from steadybeat.cli import project, repeats
from steadybeat.cli.failures import Failure


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--from", "from_step", metavar="STEP", help="Also repeat this step, and all after it.")
@click.option("--all", "everything", is_flag=True, help="Also repeat all that succeeded.")
@repeats.options
def command(run_id: str, from_step: str | None, everything: bool, even_if_changed: bool, wait: bool) -> None:
    """Repeat the steps or parts of a run that did not succeed."""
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
