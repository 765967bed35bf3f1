"""What `again` and `mark` share. The ledger is imported late, since Django is not set up until a command runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

import click

from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import say

if TYPE_CHECKING:
    from steadybeat.ledger.models import Run


def options(command: Callable[..., None]) -> Callable[..., None]:
    changed = click.option("--even-if-changed", is_flag=True, help="Go ahead although the job has been edited since.")
    wait = click.option("--wait", is_flag=True, help="Show the log, and exit non-zero unless the run succeeds.")
    return changed(wait(command))


@contextmanager
def explaining_edits() -> Iterator[None]:
    from steadybeat.ledger.on_demand import reruns

    try:
        yield
    except reruns.JobChangedError as error:
        raise Failure(f"{error}; to run it with the present ones, add --even-if-changed") from None


def report(repeat: "Run", asked_at: datetime, *, wait: bool, detail: str = "") -> None:
    from steadybeat.cli import follow

    run = f'run {repeat.id} of "{repeat.job.label}"' + (f" (attempt {repeat.attempt})" if repeat.attempt > 1 else "")
    if repeat.created_at < asked_at:
        say(f"Nothing new was started: this was asked for before, and {run} has the status {repeat.status}")
    elif repeat.is_finished:
        raise Failure(f"{run} was {repeat.status}: {repeat.reason}")
    else:
        say(f"Queued {run}{detail}" + (f", {repeat.reason}" if repeat.reason else ""))
        follow.warn_if_nothing_can_run(repeat.job)
    if wait:
        wait_for(repeat)


def wait_for(run: "Run") -> None:
    from steadybeat.cli import follow
    from steadybeat.ledger.models import Status

    with follow.watching('the run goes on, as "steadybeat runs" shows'):
        last = follow.follow_attempts(run, run.job)
    if last.status != Status.SUCCEEDED:
        click.get_current_context().exit(1)
