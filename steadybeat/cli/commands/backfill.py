from functools import partial

import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure, parsed
from steadybeat.cli.terminal import counted, local_time, say
from steadybeat.ledger.errors import RefusedError
from steadybeat.schedules import parse_instant


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--from", "start", required=True, metavar="TIME", help="A date or time in the job's zone.")
@click.option("--to", "end", required=True, metavar="TIME", help="Included; a date stands for that whole day.")
@click.option("--dry-run", is_flag=True, help="List the slots, and run none.")
@click.option("--force", is_flag=True, help="Also run slots whose history is pruned, though they may have succeeded.")
@click.option("--concurrency", type=int, default=1, metavar="N", help="Slots at once; above 1 needs overlap: allow.")
@click.option("--no-wait", is_flag=True, help="Queue the runs and return.")
def command(name: str, start: str, end: str, dry_run: bool, force: bool, concurrency: int, no_wait: bool) -> None:
    """Run a job's past slots, except those that succeeded."""
    project.open_ledger()
    from steadybeat.cli import follow
    from steadybeat.ledger import queries
    from steadybeat.ledger.slots import backfills

    job = queries.get_job(name)
    first = parsed("--from", start, lambda text: parse_instant(text, job.zone))
    last = parsed("--to", end, lambda text: parse_instant(text, job.zone, end_of_day=True))
    backfill = partial(backfills.backfill, name, first, last, actor=project.actor(), concurrency=concurrency)
    try:
        plan = backfill(force=force, dry_run=dry_run)
    except RefusedError as error:
        backfill(force=True, dry_run=True)  # Raises the same error again, unless --force would help.
        raise Failure(f"{error} (--force)") from None
    for slot in plan.slots if dry_run else ():
        say(local_time(slot, job.zone))
    left_out = f", leaving out {len(plan.left_out):,} that succeeded or are under way" if plan.left_out else ""
    say(f'{"Would run" if dry_run else "Queued"} {counted(len(plan.slots), "slot")} of "{job.name}"{left_out}')
    if plan.runs:
        follow.warn_if_nothing_can_run(job)
        if job.on_hold:
            say("They wait until the hold on their job ends")
    if plan.runs and not no_wait:
        with follow.watching(f'the backfill goes on; "steadybeat cancel {plan.runs[0].id} --backfill" ends it'):
            succeeded = follow.wait_for_slots(job, plan.runs)
        if failed := len(plan.runs) - succeeded:
            raise Failure(f"{failed:,} of {counted(len(plan.runs), 'slot')} did not succeed")
        say(f"{counted(succeeded, 'slot')} succeeded")
