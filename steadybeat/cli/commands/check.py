from collections.abc import Iterable

import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure, explained, without_passwords
from steadybeat.cli.terminal import coloured, inert


@click.command()
def command() -> None:
    """Check options, modules, database, broker, jobs, their alert channels and their queues."""
    app = project.celery_app()
    from steadybeat.cli.checks import broker, installation, jobs, queues

    sound = {
        "options": _report("options", installation.options()),
        "modules": _report("modules", installation.modules(app)),
        "database": _report("database", installation.ledger()),
        "broker": _report("broker", broker.findings(app)),
    }
    sound["django"] = _report("django", installation.system(with_database=sound["database"]))
    if sound["options"] and sound["modules"] and sound["database"]:
        sound["jobs"] = _report("jobs", jobs.definitions())
        sound["channels"] = _report("channels", jobs.channels())
        if sound["broker"]:
            sound["queues"] = _report("queues", queues.findings(app))
        sound["processes"] = _report("processes", installation.processes())
    if failed := [subject for subject in sound if not sound[subject]]:
        raise Failure(f"these checks failed: {', '.join(failed)}")


def _report(subject: str, findings: Iterable[tuple[str, str]]) -> bool:
    try:
        with explained():
            found = list(findings)
    except Failure as failure:
        found = [("failed", failure.message)]
    for verdict, text in found:
        click.echo(f"{coloured(verdict, 9)}{subject:<11}{inert(without_passwords(text))}")
    return all(verdict != "failed" for verdict, _ in found)
