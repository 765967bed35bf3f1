"""Whether everything ran, what went wrong, and what runs next."""

from collections import Counter

from django.db.models import Count
from django.http import HttpResponse

from steadybeat.alerts import history as alert_history
from steadybeat.alerts import mutes
from steadybeat.console import charts, listing
from steadybeat.console.guarding import Visit, page
from steadybeat.console.rendering import render
from steadybeat.console.vitals import Vitals
from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger import history, rollups
from steadybeat.ledger.models import Job, Run, Status

SHOWN = 6
FAILURES_READ = 100


@page()
def overview(request: Visit) -> HttpResponse:
    hours = rollups.outcomes_by_hour(request.now)
    totals = sum((Counter(counts) for _start, counts in hours), Counter[str]())
    running = listing.brief_runs().filter(status=Status.RUNNING)
    failures = listing.brief_runs().filter(status__in=FAILURES).order_by("-id")
    counts = {name or "all": Count("pk", filter=listing.JOB_FILTERS[name]) for name in ("", "failing", "paused")}
    context = {
        "incidents": list(alert_history.incidents(only_open=True)[:SHOWN]),
        "mute": mutes.mute_of(None, request.now),
        "vitals": Vitals.at(request.now),
        "jobs": history.jobs().aggregate(**{f"{name}_count": count for name, count in counts.items()}),
        "chart": charts.outcome_chart(hours, request.zone),
        "totals": [
            (status, totals[status])
            for status in charts.STACKED
            if totals[status] or status in (Status.SUCCEEDED, Status.FAILED)
        ],
        "running": listing.with_jobs(list(running.order_by("started_at")[:SHOWN])),
        "running_count": running.count(),
        "queued_count": Run.objects.filter(status=Status.QUEUED).count(),
        "next_up": list(Job.objects.exclude(next_run_at=None).order_by("next_run_at")[: SHOWN + 2]),
        "failures": listing.with_jobs(_one_for_each_job(list(failures[:FAILURES_READ]))),
    }
    return render(request, "overview", context)


def _one_for_each_job(runs: list[Run]) -> list[Run]:
    """A job that fails every minute must not crowd out the one that failed last night."""
    latest: dict[int, Run] = {}
    for run in runs:
        latest.setdefault(run.job_id, run)
    return list(latest.values())[:SHOWN]
