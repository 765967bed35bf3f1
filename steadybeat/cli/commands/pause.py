import click

from steadybeat.cli import project
from steadybeat.cli.terminal import counted, say


@click.command()
@click.argument("name", metavar="JOB")
def command(name: str) -> None:
    """Stop a job from firing until it is resumed."""
    project.open_ledger()
    from steadybeat.ledger import operations

    job = operations.pause(name, actor=project.actor())
    under_way = f"; {counted(job.unfinished, 'run')} under way will go on" if job.unfinished else ""
    say(f'"{job.name}" is paused{under_way}')
