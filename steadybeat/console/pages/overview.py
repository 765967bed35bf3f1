"""Whether everything ran, what went wrong, and what runs next."""

from collections import Counter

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
from steadybeat.ledger import queries, run_lists, workload
from steadybeat.ledger.models import EVERYTHING, Job, Run, Status
from steadybeat.ledger.upkeep import rollups

SHOWN = 6


@page()
def overview(request: PageRequest) -> HttpResponse:
    hours = rollups.outcomes_by_hour(request.now)
    totals = sum((Counter(counts) for _start, counts in hours), Counter[str]())
    running = lookups.brief_runs().filter(status=Status.RUNNING, step_id=None)
    counts = {state: Count("pk", filter=queries.IN_STATE[state]) for state in ("current", "failing", "paused")}
    context = {
        "incidents": list(incidents(only_open=True)[:SHOWN]),
        "waiting": lookups.with_steps(list(lookups.waiting_approvals().order_by("due_at")[:SHOWN])),
        "mute": mutes.mute_of(None, request.now),
        "vitals": Vitals.at(request.now),
        "jobs": queries.jobs(EVERYTHING).aggregate(**{f"{name}_count": count for name, count in counts.items()}),
        "chart": charts.outcome_chart(hours, request.zone),
        "totals": [
            (status, totals[status])
            for status in charts.STACKED
            if totals[status] or status in (Status.SUCCEEDED, Status.FAILED)
        ],
        "running": lookups.with_jobs(list(running.order_by("started_at")[:SHOWN])),
        "load": workload.total(request.now),
        "next_up": list(Job.objects.exclude(next_run_at=None).order_by("next_run_at")[: SHOWN + 2]),
        "failures": lookups.with_jobs(_latest_failures()),
    }
    return render(request, "overview", context)


def _latest_failures() -> list[Run]:
    """One for each job, so that a job that fails every second does not crowd out the one that failed last night."""
    found = [pair for status in FAILURES for pair in run_lists.first_of_each_job(status, SHOWN).items()]
    latest = dict(sorted(found))
    return list(lookups.brief_runs().filter(pk__in=sorted(latest.values())[-SHOWN:]).order_by("-id"))
