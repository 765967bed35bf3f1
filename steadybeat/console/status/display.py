"""The verdict's problems as a page lists them, each with a link to where it can be looked into."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from django.http import HttpRequest

from steadybeat.console.status.problems import OUTAGES, Kind, Problem
from steadybeat.console.ui.links import url_of
from steadybeat.ledger.models import Job

SHOWN = 12
_PAGES = {
    Kind.WORKER_GONE: ("runs", "?status=running"),
    Kind.UNSERVED_QUEUE: ("workers", "#queues"),
    Kind.OVERDUE: ("overview", "#next-up"),
    Kind.INVALID: ("jobs", "?state=invalid"),
    Kind.FAILING: ("jobs", "?state=failing"),
    Kind.UNDELIVERED: ("alerts", ""),
    Kind.HOLD: ("jobs", "?state=held"),
}
_WITH_OWN_PLACE = (Kind.INCIDENT, Kind.PLATFORM_INCIDENT, Kind.MUTED)


class Listing(NamedTuple):
    outages: list[Problem]
    rows: list[tuple[Problem, str]]
    left_out: int


def listing(request: HttpRequest, found: Sequence[Problem], job: Job | None = None) -> Listing:
    listed = [problem for problem in found if problem.kind not in (*OUTAGES, *_WITH_OWN_PLACE)]
    rows = [(problem, _link(request, problem, job)) for problem in listed[:SHOWN]]
    return Listing([problem for problem in found if problem.kind in OUTAGES], rows, len(listed) - len(rows))


def _link(request: HttpRequest, problem: Problem, job: Job | None) -> str:
    if job and problem.kind is Kind.UNDELIVERED:
        return url_of(request, "job-alerts", job.pk)
    if problem.kind is not Kind.MISSING_EXECUTOR:
        name, rest = _PAGES[problem.kind]
        return url_of(request, name) + rest
    if job:
        return url_of(request, "executors")
    if problem.job_id and problem.amount == 1:
        return url_of(request, "job", problem.job_id)
    return f"{url_of(request, 'jobs')}?{urlencode({'executor': problem.subject})}"
