import click

from steadybeat.cli import services


@click.command(context_settings=services.PASS_UNKNOWN_OPTIONS)
@services.wait_for_servers
@services.celery_options
def command(waits: bool, celery_options: tuple[str, ...]) -> None:
    """Put jobs on the broker as they fall due.

    Any number of beats may run at once. Other options go to "celery beat".
    """
    app = services.prepare(waits=waits)
    from celery.bin.beat import beat

    services.run(app, beat, ["--scheduler=steadybeat.tasks.beat:LedgerScheduler", *celery_options])
