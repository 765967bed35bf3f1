"""Shows how far a backfill is, until all of its slots have ended."""

import time
import uuid
from collections.abc import Iterator, Sequence
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from steadybeat.cli import follow
from steadybeat.cli.paging import PAGE
from steadybeat.cli.terminal import inert, local_time
from steadybeat.executors.outcome import UNFINISHED
from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, Run, Status, Trigger

_POLL_SECONDS = 0.5


def wait_for_slots(job: Job, runs: Sequence[Run]) -> int:
    """Returns how many succeeded. A terminal gets a bar and the failures, a pipe a line for each slot."""
    console = Console()
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    succeeded = 0
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as progress:
        bar = progress.add_task("slots", total=len(runs))
        for done, run in enumerate(_as_they_end(job, {run.series for run in runs}), 1):
            succeeded += run.status == Status.SUCCEEDED
            progress.update(bar, completed=done, description=f"slots, {succeeded:,} succeeded")
            if run.status != Status.SUCCEEDED or not console.is_terminal:
                slot = local_time(run.scheduled_for or run.created_at, job.zone)
                line = f"{done}/{len(runs)}  {slot}  {run.id}  {run.status}  {run.reason}"
                console.out(inert(line.rstrip()), highlight=False)
    return succeeded


def _as_they_end(job: Job, pending: set[uuid.UUID]) -> Iterator[Run]:
    while pending:
        ended, last_attempts = follow.patiently(partial(_newly_ended, job, pending))
        pending -= set(ended)
        yield from last_attempts
        if pending and len(ended) < PAGE:
            time.sleep(_POLL_SECONDS)


def _newly_ended(job: Job, pending: set[uuid.UUID]) -> tuple[list[uuid.UUID], list[Run]]:
    # A retry is queued as its forerunner ends, so a series without an unfinished run is over.
    runs = queries.runs_of(job).filter(trigger=Trigger.BACKFILL)
    ended = sorted(pending - set(runs.filter(status__in=UNFINISHED).values_list("series", flat=True)))[:PAGE]
    if not ended:
        return [], []
    attempts = runs.filter(id__gte=ended[0], series__in=ended).defer("output", "error").order_by("id")
    return ended, list({run.series: run for run in attempts}.values())
