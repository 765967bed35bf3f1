"""A run's log as one stream. That of a workflow also has its steps' waits, starts, log lines and ends."""

import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q

from steadybeat.cli.terminal import rough_duration
from steadybeat.executors.jobs.steps import Wait
from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, LogLine, Run, Status, Step
from steadybeat.ledger.on_demand import run_details
from steadybeat.ledger.workflows import failed_items

NOTABLE_WAIT = timedelta(seconds=2)
"""A step that is queued for less than this gets no line about it."""
_LOGS_AT_ONCE = 100
_LARGE_COLUMNS = ("output", "error", "arguments", "parameters", "definition", "job__description")


class Entry(NamedTuple):
    at: datetime
    level: int
    text: str
    step: str | None = None
    id: int | None = None
    """That of its stored line. What is said about a step has none."""


@dataclass
class _Told:
    """How much of one attempt of a step has been returned."""

    wait: str = ""
    has_started: bool = False
    has_ended: bool = False
    log_size: int = 0
    last_line: int = 0


class Transcript:
    def __init__(self, run: Run) -> None:
        self.run = run
        """As of the latest `read`."""
        self._last_line = 0
        self._told: dict[uuid.UUID, _Told] = {}
        self._ended_steps: set[uuid.UUID] = set()

    def read(self) -> list[Entry]:
        """What is new since the last call, in order. A call that raises loses nothing."""
        # Each row is read before what belongs to it, so that nothing is missed of one that has finished.
        run = queries.get_run(self.run.id)
        lines = list(queries.log_of(run, after=self._last_line))
        of_steps = [] if run.steps_left is None else self._read_steps(run)
        self.run = run
        self._last_line = lines[-1].pk if lines else self._last_line
        return [Entry(line.at, line.level, line.text, None, line.pk) for line in lines] + of_steps

    def _read_steps(self, workflow: Run) -> list[Entry]:
        released = Step.objects.filter(workflow_id=workflow.id).exclude(run=None)
        rows = released.values_list("id", "name", "position", "is_carried", "run_id", "ended_at", named=True)
        steps = {step.id: step for step in rows if step.id not in self._ended_steps}
        found = Run.objects.filter(step_id__in=steps).select_related("job").defer(*_LARGE_COLUMNS)
        runs = list(found.order_by("id"))
        told = {run.id: replace(self._told.get(run.id) or _Told()) for run in runs}
        lines = _new_lines({run.id: told[run.id].last_line for run in runs if run.log_size != told[run.id].log_size})
        now = database.now()
        entries = [
            (step.position, Entry(step.ended_at, logging.INFO, f"ended earlier, as run {step.run_id}", step.name))
            for step in steps.values()
            if step.is_carried and step.ended_at
        ]
        for run in runs:
            assert run.step_id
            step = steps[run.step_id]
            news = _news(run, told[run.id], lines.get(run.id, ()), now)
            entries += [(step.position, entry._replace(step=step.name)) for entry in news]
        self._told |= told
        self._ended_steps |= {step.id for step in steps.values() if step.ended_at}
        # A step's end and its follower's release have the same time.
        return [entry for _, entry in sorted(entries, key=lambda pair: (pair[1].at, pair[0]))]


def _new_lines(after: Mapping[uuid.UUID, int]) -> dict[uuid.UUID, list[LogLine]]:
    """Ids are in order only within one run's log, so each run has a cursor of its own."""
    wanted = [Q(run_id=run_id, id__gt=last) for run_id, last in after.items()]
    lines: dict[uuid.UUID, list[LogLine]] = {}
    for at in range(0, len(wanted), _LOGS_AT_ONCE):
        for line in LogLine.objects.filter(Q(*wanted[at : at + _LOGS_AT_ONCE], _connector=Q.OR)).order_by("id"):
            lines.setdefault(line.run_id, []).append(line)
    return lines


def _news(run: Run, told: _Told, lines: Sequence[LogLine], now: datetime) -> Iterator[Entry]:
    """Also notes in `told` what it has yielded."""
    job = run.job
    at = run.created_at if told.has_started else run.started_at or run.created_at
    if run.started_at and not told.has_started and not (job.is_wait and not run.is_finished):
        attempt = f", attempt {run.attempt}" if run.attempt > 1 else ""
        yield Entry(at, logging.INFO, _past_wait(job) if job.is_wait else f"started{attempt}")
    for line in lines:
        # A worker's clock may differ from the database's, and must not move a line out of its step's time.
        at = min(max(at, line.at), run.finished_at or now)
        told.last_line = line.pk
        yield Entry(at, line.level, line.text, None, line.pk)
    if (wait := _wait(run, job, now)) and wait != told.wait:
        told.wait = wait
        yield Entry(max(at, now) if told.has_started else at, logging.INFO, wait)
    if run.finished_at and not told.has_ended:
        yield Entry(run.finished_at, logging.ERROR if run.status in FAILURES else logging.INFO, _ending(run))
    told.has_started = bool(run.started_at)
    told.has_ended = run.is_finished
    told.log_size = run.log_size


def _wait(run: Run, job: Job, now: datetime) -> str:
    if run.status != Status.QUEUED:
        return ""
    if run.reason or (run.ready_at <= now and now - max(run.ready_at, run.sent_at or run.due_at) < NOTABLE_WAIT):
        return str(run.reason)
    return run_details.wait_in_english(run, job) or ""


def _past_wait(job: Job) -> str:
    """The reason of a run that has ended no longer says what it waited for."""
    wait = Wait.model_validate(job.settings)
    if awaited := wait.wait_for:
        return f'waited for the job "{awaited.job}"' if awaited.job else f'waited for the event "{awaited.event}"'
    return f'waited for approval by "{wait.approval}"' if wait.approval else "slept"


def _ending(run: Run) -> str:
    text = str(run.status)
    if run.started_at and run.finished_at:
        text += f" after {rough_duration(run.finished_at - run.started_at)}"
    if run.reason:
        text += f": {failed_items.reason_of(run)}"
    if run.status in FAILURES:
        text += f" (run {run.id}{', will retry' if run.retried else ''})"
    return text
