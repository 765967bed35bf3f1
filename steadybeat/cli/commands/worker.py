import secrets

import click

from steadybeat.cli import services
from steadybeat.config import mode
from steadybeat.tasks.execution import green_pools


@click.command(context_settings=services.PASS_UNKNOWN_OPTIONS)
@click.option("--queues", metavar="NAME,...", help="The queues to serve, in place of the default one.")
@click.option("--job-queues", is_flag=True, help="Also serve every queue that a job names.")
@click.option("--concurrency", type=click.IntRange(min=1), metavar="N", help="How many runs to execute at once.")
@click.option("--pool", "-P", metavar="POOL", help="prefork (the default), threads, solo, gevent or eventlet.")
@click.option("--name", help="The node's name; %h stands for the host. By default, one that is unique.")
@services.wait_for_servers
@services.celery_options
def command(
    queues: str | None,
    job_queues: bool,
    concurrency: int | None,
    pool: str | None,
    name: str | None,
    waits: bool,
    celery_options: tuple[str, ...],
) -> None:
    """Execute runs.

    Other options go to "celery worker".
    """
    if pool in green_pools.POOLS and not green_pools.library():
        green_pools.restart_patched(pool)
    app = services.prepare(waits=waits)
    from celery.bin.worker import worker

    from steadybeat.tasks.worker.job_queues import serve_job_queues

    if job_queues:
        serve_job_queues()
    # Not the process id, which is the same in every container.
    name = name or f"worker-{secrets.token_hex(3)}"
    given = {
        "hostname": name if "@" in name else f"{name}@%h",
        "queues": queues,
        "concurrency": concurrency,
        "pool": pool,
    }
    arguments = [f"--{option}={value}" for option, value in given.items() if value]
    if mode.is_standalone():
        # With gossip, every worker reads every other worker's events, and nothing here uses them.
        arguments.append("--without-gossip")
    services.run(app, worker, [*arguments, *celery_options])
