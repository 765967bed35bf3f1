import click

from steadybeat.cli import project
from steadybeat.cli.terminal import say


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("step")
@click.option("--refuse", is_flag=True, help="Fail the step instead.")
@click.option("--note", default="", help="Kept in the step's output and in the audit trail.")
def command(run_id: str, step: str, refuse: bool, note: str) -> None:
    """Answer a workflow's step that waits for approval."""
    project.open_ledger()
    from steadybeat.ledger import queries
    from steadybeat.ledger.workflows import approvals

    workflow = queries.get_run(run_id)
    approvals.answer(workflow, step, actor=project.actor(), groups=None, refuse=refuse, note=note)
    say(f'{"Refused" if refuse else "Approved"} the step "{step}" in run {workflow.id} of "{workflow.job.label}"')
