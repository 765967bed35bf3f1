"""The list of a run's steps: filtered by status, a page at a time, and with a timeline."""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from steadybeat.console.ui.guards import PageRequest
from steadybeat.console.ui.paging import Page, page_of_list, parameter
from steadybeat.console.ui.run_filters import meant_by
from steadybeat.console.workflows.states import StepState, names_of
from steadybeat.ledger.models import Run, Status
from steadybeat.ledger.on_demand import marks

_LEAST_WIDTH = 1.5


class Span(NamedTuple):
    """In percent of the workflow's duration."""

    start: str
    width: str


class Row(NamedTuple):
    state: StepState
    after: str
    span: Span | None
    can_be_marked: bool


class StepList(NamedTuple):
    rows: list[Row]
    page: Page[StepState]
    status: str
    counts: list[tuple[str, int]]


def list_of(request: PageRequest, workflow: Run, states: list[StepState]) -> StepList:
    status = parameter(request, "status")
    page = page_of_list(request, [state for state in states if not status or state.status in meant_by(status)])
    rows = []
    for state in page.rows:
        after = names_of([states[parent].name for parent in state.parents])
        can_be_marked = bool(state.step and not marks.why_not(workflow, state.step))
        rows.append(Row(state, after, _span(state, workflow, request.now), can_be_marked))
    counts = Counter(state.status for state in states)
    if counts[Status.LOST]:
        counts[Status.FAILED] += counts[Status.LOST]
    return StepList(rows, page, status, sorted(counts.items()))


def _span(state: StepState, workflow: Run, now: datetime) -> Span | None:
    if state.is_carried or not (state.run and state.run.started_at and workflow.started_at):
        return None
    whole = max((workflow.finished_at or now) - workflow.started_at, timedelta(microseconds=1))
    width = min(max(100 * ((state.run.finished_at or now) - state.run.started_at) / whole, _LEAST_WIDTH), 100)
    start = min(max(100 * (state.run.started_at - workflow.started_at) / whole, 0), 100 - width)
    return Span(f"{start:.1f}%", f"{width:.1f}%")
