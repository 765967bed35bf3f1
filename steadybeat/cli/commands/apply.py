from pathlib import Path

import click

from steadybeat.cli import project


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show what would change, and save nothing.")
@click.option("--prune", is_flag=True, help="Retire the jobs that these files defined and no longer hold.")
def command(files: tuple[Path, ...], dry_run: bool, prune: bool) -> None:
    """Create and update jobs from YAML files, all or none.

    As with "up", .py files among them are loaded for their executors.
    """
    modules = [str(file) for file in files if file.suffix == ".py"]
    if not (job_files := [file for file in files if file.suffix != ".py"]):
        raise click.UsageError("name a job file too, such as jobs.yaml")
    project.open_ledger(modules=True)
    from steadybeat.cli.applying import apply_files
    from steadybeat.executors import loading

    if modules:
        loading.register_executors(loading.import_sources(modules))
    apply_files(job_files, dry_run=dry_run, prune=prune)
