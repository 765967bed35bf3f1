import click

from steadybeat.cli import project
from steadybeat.cli.terminal import warn


@click.command()
@click.argument("names", nargs=-1, metavar="[JOB]...")
def command(names: tuple[str, ...]) -> None:
    """Print jobs as a job file, without their secrets.

    With no names, it prints those defined in files and in the console.
    """
    project.open_ledger(modules=True)
    from steadybeat.cli.paging import in_pages
    from steadybeat.executors.jobs.export import job_as_yaml
    from steadybeat.executors.jobs.redaction import knows_secrets_of
    from steadybeat.ledger import queries
    from steadybeat.ledger.models import Origin

    editable = queries.jobs(state="current").filter(origin__in=[Origin.FILE, Origin.CONSOLE])
    jobs = [queries.get_job(name) for name in dict.fromkeys(names)] or in_pages(editable, "name")
    separator = "jobs:\n"
    unloaded = set()
    for job in jobs:
        if job.settings and not knows_secrets_of(job.executor):
            unloaded.add(job.executor)
        click.echo(separator + job_as_yaml(job.spec), nl=False)
        separator = ""
    if separator:
        click.echo("jobs: []")
    for executor in sorted(unloaded):
        warn(f'the executor "{executor}" is not loaded, so all its settings count as secret; see STEADYBEAT_MODULES')
