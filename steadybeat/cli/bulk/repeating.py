"""`again` with a filter: shows the count, asks, and reports."""

import click

from steadybeat.cli import project
from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import counted, local_time, say
from steadybeat.ledger.bulk import repeating
from steadybeat.ledger.search.run_filter import RunFilter


def run_all_again(wanted: RunFilter, *, even_if_changed: bool, dry_run: bool, is_confirmed: bool) -> None:
    plan = repeating.plan(wanted, even_if_changed=even_if_changed)
    for run in plan.runs if dry_run else ():
        say(f"{run.id}  {local_time(run.shown_time, run.job.zone)}  {run.job.name}")
    _show_refusals(plan.refused)
    others = {
        "left out for having a later attempt": plan.superseded,
        "refused": len(plan.refused),
        f"beyond the limit of {repeating.LIMIT:,}, for which to repeat this command": plan.beyond_limit,
    }
    say(_with_counts(f"{counted(len(plan.runs), 'run')} would be run again", others))
    if dry_run:
        return
    has_refusals = bool(plan.refused)
    if plan.runs:
        if not is_confirmed:
            _confirm()
        ids = [run.id for run in plan.runs]
        done = repeating.repeat(ids, wanted.scope, actor=project.actor(), even_if_changed=even_if_changed)
        _show_refusals(done.refused)
        others = {
            "of them waiting for a pause or a hold to end": done.waiting,
            "run again already": done.already,
            "refused": len(done.refused),
        }
        say(_with_counts(f"Queued {counted(len(done.started), 'run')}", others))
        has_refusals |= bool(done.refused)
    if has_refusals:
        click.get_current_context().exit(1)


def _confirm() -> None:
    try:
        click.confirm("Go ahead?", abort=True)
    except click.Abort:
        raise Failure("nothing was started; --yes goes ahead without asking") from None


def _show_refusals(refusals: repeating.Refusals) -> None:
    for job_name, reason, ids in refusals.groups:
        hint = "; add --even-if-changed" if reason == repeating.JOB_CHANGED else ""
        for run_id in ids:
            Failure(f'run {run_id} of "{job_name}": {reason}{hint}' if job_name else reason).show()


def _with_counts(first: str, others: dict[str, int]) -> str:
    return "; ".join([first, *(f"{count:,} {what}" for what, count in others.items() if count)])
