import click

from steadybeat.cli import project
from steadybeat.cli.terminal import counted, say


@click.command()
@click.argument("name", metavar="SCHEDULER")
def command(name: str) -> None:
    """Retire the jobs of a scheduler that is gone for good."""
    project.open_ledger()
    from steadybeat.tasks.schedulers import retire_scheduler

    retired = retire_scheduler(name, actor=project.actor())
    for job_name in retired:
        say(job_name)
    say(f'Retired {counted(len(retired), "job")} of "{name}"; their history stays')
