import click

from steadybeat.cli import job_filter, project
from steadybeat.cli.terminal import counted, warn


@click.command()
@click.argument("names", nargs=-1, metavar="[JOB]...")
@click.option("--origin", "origins", multiple=True, metavar="ORIGIN", help="Such as application or first-use.")
@job_filter.options
def command(names: tuple[str, ...], origins: tuple[str, ...], team: str | None, tags: tuple[str, ...]) -> None:
    """Print jobs as a job file, without their secrets.

    With no names and no --origin, it prints those defined in files and in the console.
    """
    if names and origins:
        raise click.UsageError("give either names or --origin")
    if names and (team is not None or tags):
        raise click.UsageError("give either names, or --team and --tag")
    project.open_ledger(modules=True)
    from steadybeat.cli.paging import in_pages
    from steadybeat.executors.jobs.export import job_as_yaml
    from steadybeat.executors.jobs.redaction import knows_secrets_of
    from steadybeat.ledger import queries
    from steadybeat.ledger.models import Origin

    if unknown := sorted(set(origins) - set(Origin)):
        raise click.BadParameter(f'"{unknown[0]}" is not one of {", ".join(Origin)}', param_hint="--origin")
    current = queries.jobs(job_filter.scope(team, tags), state="current")
    listed = current.filter(origin__in=origins or [Origin.FILE, Origin.CONSOLE])
    jobs = [queries.get_job(name) for name in dict.fromkeys(names)] or in_pages(listed, "name")
    separator = "jobs:\n"
    unloaded = set()
    for job in jobs:
        bodies = job.spec.steps_as_jobs().values() if job.is_workflow else [job.spec]
        unloaded |= {body.executor for body in bodies if body.settings and not knows_secrets_of(body.executor)}
        click.echo(separator + job_as_yaml(job.spec), nl=False)
        separator = ""
    if separator:
        click.echo("jobs: []")
    for origin in () if names or origins else (Origin.APPLICATION, Origin.FIRST_USE):
        if count := current.filter(origin=origin).count():
            warn(f'left out {counted(count, "job")} of the origin "{origin}"; see --origin')
    for executor in sorted(unloaded):
        warn(f'the executor "{executor}" is not loaded, so all its settings count as secret; see STEADYBEAT_MODULES')
