"""Whether everything ran, what went wrong, and what runs next."""

from collections import Counter
from uuid import UUID

from django.db.models import Count
from django.http import HttpResponse

from steadybeat.alerts import mutes
from steadybeat.alerts.queries import incidents
from steadybeat.console import lookups
from steadybeat.console.ui import charts
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.rendering import render
from steadybeat.console.vitals import Vitals
from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, Run, Status
from steadybeat.ledger.upkeep import rollups

SHOWN = 6
FAILURES_READ = 2000
"""More than all the failures that several jobs keep by default, so that other jobs' failures are found too."""


@page()
def overview(request: PageRequest) -> HttpResponse:
    hours = rollups.outcomes_by_hour(request.now)
    totals = sum((Counter(counts) for _start, counts in hours), Counter[str]())
    running = lookups.brief_runs().filter(status=Status.RUNNING)
    counts = {state: Count("pk", filter=queries.IN_STATE[state]) for state in ("current", "failing", "paused")}
    context = {
        "incidents": list(incidents(only_open=True)[:SHOWN]),
        "mute": mutes.mute_of(None, request.now),
        "vitals": Vitals.at(request.now),
        "jobs": queries.jobs().aggregate(**{f"{name}_count": count for name, count in counts.items()}),
        "chart": charts.outcome_chart(hours, request.zone),
        "totals": [
            (status, totals[status])
            for status in charts.STACKED
            if totals[status] or status in (Status.SUCCEEDED, Status.FAILED)
        ],
        "running": lookups.with_jobs(list(running.order_by("started_at")[:SHOWN])),
        "running_count": running.count(),
        "queued_count": Run.objects.filter(status=Status.QUEUED).count(),
        "next_up": list(Job.objects.exclude(next_run_at=None).order_by("next_run_at")[: SHOWN + 2]),
        "failures": lookups.with_jobs(_latest_failures()),
    }
    return render(request, "overview", context)


def _latest_failures() -> list[Run]:
    """One for each job, so that a job that fails every second does not crowd out the one that failed last night."""
    failures = lookups.brief_runs().filter(status__in=FAILURES).order_by("-id")
    latest: dict[int, UUID] = {}
    for job_id, run_id in failures.values_list("job_id", "id")[:FAILURES_READ]:
        latest.setdefault(job_id, run_id)
    return list(failures.filter(pk__in=list(latest.values())[:SHOWN]))
