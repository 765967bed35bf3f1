from dataclasses import replace

import click

from steadybeat.cli import job_filter, project
from steadybeat.cli.terminal import counted, json_option, print_json, say


@click.command()
@click.argument("name", metavar="[JOB]", required=False)
@job_filter.options
@json_option
@click.pass_context
def command(ctx: click.Context, name: str | None, team: str | None, tags: tuple[str, ...], as_json: bool) -> None:
    """Say whether all is clear, as the console's overview does, or for one job. Exits with 1 if it is not."""
    project.load_modules_if_possible(project.open_ledger())
    from steadybeat.console.status import shapes, verdict
    from steadybeat.ledger.db import database
    from steadybeat.ledger.queries import get_job

    scope = job_filter.known_scope(team, tags)
    if name is not None:
        scope = replace(scope, names=frozenset([get_job(name, scope).name]))
    found = verdict.of_scope(scope, database.now())
    vitals = found.vitals
    if as_json:
        print_json({"all_clear": found.is_all_clear, "problems": list(map(shapes.Problem.data, found.problems))})
    else:
        for text in [problem.text for problem in found.problems] or ["All clear."]:
            say(text)
        stopping = f" and {len(vitals.stopping):,} stopping" if vitals.stopping else ""
        say(
            f"\n{counted(found.jobs['current'], 'job')}, {counted(len(vitals.beats), 'beat')}, "
            f"{counted(len(vitals.accepting), 'worker')}{stopping}, {counted(vitals.capacity, 'run')} at a time"
        )
    ctx.exit(0 if found.is_all_clear else 1)
