"""Watches runs until they end."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from steadybeat.cli import run_report
from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import local_time, say, warn
from steadybeat.ledger import nodes, queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, LogLine, Role, Run

POLL_SECONDS = 0.2
OUTAGE_PATIENCE_SECONDS = 120
T = TypeVar("T")


def warn_if_nothing_can_run(job: Job) -> None:
    now = database.now()
    served = list(nodes.live(Role.WORKER, now).values_list("queues", flat=True))
    alive = {Role.BEAT: nodes.live(Role.BEAT, now).exists(), Role.WORKER: bool(served)}
    if absent := [role for role in alive if not alive[role]]:
        warn(f'no {" and no ".join(absent)} is alive, so nothing runs for now; see "steadybeat up"')
    elif (queue := job.policy.queue) and not any(queue in queues for queues in served):
        warn(f'no live Steadybeat worker serves the queue "{queue}"')


@contextmanager
def watching(what_goes_on: str) -> Iterator[None]:
    """Says that to stop watching stops nothing else."""
    try:
        yield
    except KeyboardInterrupt:
        raise Failure(f"stopped waiting; {what_goes_on}") from None
    except database.OUTAGES as error:
        raise Failure(f"cannot reach the database: {database.describe(error)}; {what_goes_on}") from None
    finally:
        database.close_own_connection()


def patiently(read: Callable[[], T]) -> T:
    return database.with_retries(read, purpose="read the ledger", timeout=OUTAGE_PATIENCE_SECONDS)


def follow(run: Run, on_line: Callable[[LogLine], None]) -> Run:
    """The run once it has ended."""
    last_line = 0
    while True:
        run, lines = patiently(partial(_look_at, run, last_line))
        for line in lines:
            on_line(line)
            last_line = line.pk
        if run.is_finished:
            return run
        time.sleep(POLL_SECONDS)


def follow_attempts(run: Run, job: Job) -> Run:
    """Print the log and outcome of a run and of its retries. Returns the last of them."""
    while True:
        run = follow(run, partial(run_report.print_line, zone=job.zone))
        run_report.print_outcome(run)
        if not (retry := patiently(partial(attempt_after, run))):
            return run
        run = retry
        say(f"\nAttempt {run.attempt} is run {run.id}, due {local_time(run.ready_at, job.zone)}")


def _look_at(run: Run, last_line: int) -> tuple[Run, list[LogLine]]:
    # In this order, the log of a run that has ended is whole.
    return queries.get_run(run.id), list(queries.log_of(run, after=last_line))


def attempt_after(run: Run) -> Run | None:
    return queries.attempts_of(run).filter(id__gt=run.id).first()
