from pathlib import Path

import click

from steadybeat.cli import project
from steadybeat.cli.terminal import warn
from steadybeat.executors.names import is_readable


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show what would change, and save nothing.")
@click.option("--prune", is_flag=True, help="Retire the jobs that these files defined and no longer hold.")
@click.option("--owner", metavar="NAME", help="Treat these files as one, known by this name wherever they lie.")
def command(files: tuple[Path, ...], dry_run: bool, prune: bool, owner: str | None) -> None:
    """Create and update jobs from YAML files, all or none.

    As with "up", .py files among them are loaded for their executors.
    """
    modules = [str(file) for file in files if file.suffix == ".py"]
    if not (job_files := [file for file in files if file.suffix != ".py"]):
        raise click.UsageError("name a job file too, such as jobs.yaml")
    if owner is not None and not (is_readable(owner) and len(owner) <= 255):
        raise click.UsageError("--owner takes a name of 1 to 255 printable characters")
    project.open_ledger(modules=True)
    from steadybeat.cli.apply import apply_files
    from steadybeat.executors import loading
    from steadybeat.ledger.jobs.from_files import Pruning

    if modules:
        loading.register_executors(loading.import_sources(modules))
    pruning = Pruning.OR_REFUSE if prune else Pruning.NONE
    for warning in apply_files(
        job_files, pruning=pruning, owner=(owner or "").strip(), dry_run=dry_run, modules=modules
    ):
        warn(warning)
