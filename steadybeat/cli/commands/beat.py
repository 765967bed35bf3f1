import click

from steadybeat.cli import roles


@click.command(context_settings=roles.PASSING_ON)
@roles.wait_for_servers
@roles.celery_options
def command(waits: bool, celery_options: tuple[str, ...]) -> None:
    """Put jobs on the broker as they fall due.

    Any number of beats may run at once. Other options go to "celery beat".
    """
    app = roles.prepare(waits=waits)
    from celery.bin.beat import beat

    roles.run(app, beat, ["--scheduler=steadybeat.tasks.beat:LedgerScheduler", *celery_options])
