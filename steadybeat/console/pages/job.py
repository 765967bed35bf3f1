"""One job, in tabs."""

from typing import Any

import yaml
from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.alerts import mutes
from steadybeat.alerts.queries import alerts, incidents
from steadybeat.console import lookups
from steadybeat.console.pages import runs
from steadybeat.console.ui import charts
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of
from steadybeat.console.ui.rendering import render
from steadybeat.executors.contract import display_name
from steadybeat.executors.jobs import redaction
from steadybeat.executors.outcome import UNFINISHED
from steadybeat.executors.registry import registry
from steadybeat.ledger import queries
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import Change, Job, Origin, Run, Tally
from steadybeat.ledger.slots import backfills
from steadybeat.tasks.bridge.states import States

RESULTS_SHOWN = 10


@page()
def summary(request: PageRequest, pk: int) -> HttpResponse:
    job = lookups.job_by_id(pk)
    latest = list(_results(job)[: charts.RUN_COLUMNS])
    durations = [(run, run.finished_at - run.started_at) for run in latest[::-1] if run.started_at and run.finished_at]
    delays = [(run, run.started_at - run.ready_at) for run, _length in durations if run.started_at]
    data = job.spec.as_data()
    if job.settings:
        data["settings"] = redaction.mask_secrets(job.executor, job.settings)
    context = {
        "latest": latest[0] if latest else None,
        "in_progress": lookups.brief_runs().filter(job_id=pk, status__in=UNFINISHED).order_by("-status", "id").first(),
        "upcoming": lookups.next_slots(job),
        "durations": durations and charts.time_chart(durations, request.zone, request.now),
        "delays": delays and charts.time_chart(delays, request.zone, request.now),
        "definition": yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=10**6),
    }
    return _render_tab(request, job, "summary", context)


@page()
def logs(request: PageRequest, pk: int) -> HttpResponse:
    job = lookups.job_by_id(pk)
    return _render_tab(request, job, "logs", runs.filtered(request, lookups.runs_of(job)))


@page()
def history(request: PageRequest, pk: int) -> HttpResponse:
    job = lookups.job_by_id(pk)
    tallies = [
        (_("Today"), job.tally(request.now)),
        (_("Yesterday"), job.tally(request.now, days_ago=1)),
        (_("All time"), Tally(job.total_triggered, job.total_succeeded, job.total_failed)),
    ]
    results = _results(job).defer(None)[:RESULTS_SHOWN]
    return _render_tab(request, job, "history", {"tallies": tallies, "results": list(results)})


@page()
def alert_history(request: PageRequest, pk: int) -> HttpResponse:
    job = lookups.job_by_id(pk)
    return _render_tab(request, job, "alerts", {"page": page_of(request, alerts(job))})


@page()
def changes(request: PageRequest, pk: int) -> HttpResponse:
    job = lookups.job_by_id(pk)
    return _render_tab(request, job, "changes", {"page": page_of(request, Change.objects.filter(job_name=job.name))})


def _render_tab(request: PageRequest, job: Job, tab: str, context: dict[str, Any]) -> HttpResponse:
    executor = registry.find(job.executor)
    states = States()
    shared = {
        "job": job,
        "job_state": states.of(job),
        "is_left_to_stock": states.is_left_to_stock(job),
        "tab": tab,
        "executor_name": display_name(executor) if executor else job.executor,
        "where_to_edit": "" if job.origin == Origin.CONSOLE else definition.where_to_edit(job),
        "incident": incidents(job, only_open=True).first(),
        "mute": mutes.mute_of(job, request.now),
        "has_slots": backfills.has_slots(job),
    }
    return render(request, f"job_{tab}", shared | context)


def _results(job: Job) -> QuerySet[Run]:
    return lookups.runs_of(job).filter(status__in=queries.RESULTS)
