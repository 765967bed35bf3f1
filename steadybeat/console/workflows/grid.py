"""A workflow's steps by its recent runs."""

import uuid
from datetime import timedelta
from typing import NamedTuple

from django.db.models import Count, Q
from django.utils.translation import gettext as _

from steadybeat.console import lookups
from steadybeat.console.ui import wording
from steadybeat.console.ui.guards import PageRequest
from steadybeat.console.ui.links import run_urls
from steadybeat.console.ui.paging import PAGE_SIZE, Page, page_of_list, parameter
from steadybeat.console.ui.rendering import is_narrow
from steadybeat.console.ui.tags import WORKER_GONE, step_status, tone_and_icon, workerless_of
from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, Run, Status, Step

RUNS_SHOWN = 20
RUNS_SHOWN_IF_NARROW = 7


class Cell(NamedTuple):
    url: str
    tone: str
    icon: str
    title: str
    is_faint: bool = False


class Column(NamedTuple):
    run: Run
    cell: Cell
    top: int
    """Of the bar for its duration, in percent from above."""


class Row(NamedTuple):
    name: str
    is_removed: bool
    cells: list[tuple[uuid.UUID, Cell | None]]


class Grid(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    page: Page[str]
    status: str
    failed_count: int
    """How many steps have failed in any of these runs."""
    has_failed_first: bool


def grid_of(request: PageRequest, job: Job, defined: list[str]) -> Grid | None:
    """Oldest run first. Steps that these runs had, and the job no longer has, come last."""
    count = RUNS_SHOWN_IF_NARROW if is_narrow(request) else RUNS_SHOWN
    # Not the queued ones, nor the records of skipped slots: they have no steps, and may be many.
    recent = queries.newest(job, [Status.RUNNING, *queries.RESULTS], count).defer(*lookups.LARGE_COLUMNS)
    if not (runs := list(recent)[::-1]):
        return None
    steps = Step.objects.filter(workflow_id__in=[run.id for run in runs])
    failures = dict(steps.values_list("name").annotate(count=Count("pk", filter=Q(run__status__in=FAILURES))))
    removed = failures.keys() - defined
    names = [*defined, *sorted(removed)]
    failed = [name for name in names if failures.get(name)]
    chosen = Status.FAILED if parameter(request, "status") == Status.FAILED else ""
    # Otherwise a failed run could have a first page of nothing but successes.
    has_failed_first = not chosen and any(failures.get(name) for name in names[PAGE_SIZE:])
    if has_failed_first:
        names.sort(key=lambda name: not failures.get(name))
    page = page_of_list(request, failed if chosen else names)

    url_of = run_urls(request)
    columns = _columns(request, runs)
    when = {run.id: wording.absolute(run.shown_time, request.zone, request.now) for run in runs}
    workerless = workerless_of(request)
    cells = {}
    of_run = (f"run__{name}" for name in ("status", "stage", "cause", "started_at", "finished_at"))
    found = steps.filter(name__in=page.rows).values_list("workflow_id", "name", "run_id", "is_carried", *of_run)
    for workflow_id, name, run_id, is_carried, stored, stage, cause, start, end in found:
        gone_since = stored == Status.RUNNING and workerless.since(Run(id=run_id, status=stored, started_at=start))
        status = WORKER_GONE if gone_since else step_status(stored, stage, cause)
        tone, icon = tone_and_icon(status)
        took = wording.duration((end or gone_since or request.now) - start) if start else ""
        facts = [name, when[workflow_id], wording.word(status), _("Carried over") if is_carried else took]
        title = " · ".join(filter(None, facts))
        is_faint = is_carried or not run_id
        cells[workflow_id, name] = Cell(
            url_of(run_id or workflow_id), tone, "carried" if is_carried else icon, title, is_faint
        )
    rows = [Row(name, name in removed, [(run.id, cells.get((run.id, name))) for run in runs]) for name in page.rows]
    return Grid(columns, rows, page, chosen, len(failed), has_failed_first)


def _columns(request: PageRequest, runs: list[Run]) -> list[Column]:
    url_of = run_urls(request)
    workerless = workerless_of(request)
    lengths = [workerless.end_of(run) - run.started_at if run.started_at else timedelta() for run in runs]
    longest = max(*lengths, timedelta(microseconds=1))
    columns = []
    for run, length in zip(runs, lengths, strict=True):
        status = WORKER_GONE if workerless.since(run) else run.status
        facts = [wording.absolute(run.shown_time, request.zone, request.now), wording.word(status)]
        facts += [wording.duration(length)] if run.started_at else []
        facts += [_("Attempt %(number)s") % {"number": run.attempt}] if run.attempt > 1 else []
        cell = Cell(url_of(run.id), *tone_and_icon(status), " · ".join(facts))
        columns.append(Column(run, cell, min(100 - round(100 * length / longest), 95)))
    return columns
