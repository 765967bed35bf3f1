import click

from steadybeat.cli import json_option, project, repeats
from steadybeat.cli.terminal import say


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("step")
@click.argument("status", type=click.Choice(["succeeded"]), metavar="succeeded", expose_value=False)
@click.option("--note", required=True, metavar="TEXT", help="Why. It is kept with the step and in the audit trail.")
@click.option("--output", metavar="JSON", help='What later steps read as its output. "-" reads standard input.')
@repeats.options
def command(run_id: str, step: str, note: str, output: str | None, even_if_changed: bool, wait: bool) -> None:
    """Count a workflow's step as succeeded, and go on from there."""
    project.load_modules_if_possible(project.open_ledger())
    data = json_option.read("--output", output)
    from steadybeat.ledger import queries
    from steadybeat.ledger.db import database
    from steadybeat.ledger.on_demand import marks, reruns

    run = reruns.workflow_or_self(queries.get_run(run_id))
    asked_at = database.now()
    with repeats.explaining_edits():
        going_on = marks.mark_succeeded(
            run, step, actor=project.actor(), note=note, output=data, even_if_changed=even_if_changed
        )
    if going_on.id != run.id:
        repeats.report(going_on, asked_at, wait=wait, detail=f', with "{step}" marked as succeeded')
        return
    say(f'The step "{step}" of run {run.id} is marked as succeeded')
    if wait:
        repeats.wait_for(going_on)
