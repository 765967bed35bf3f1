"""Whether everything ran, what went wrong, and what runs next."""

from collections import Counter

from django.db.models import Count
from django.http import HttpResponse

from steadybeat.alerts.queries import incidents, mute_of, platform_problems
from steadybeat.console import lookups
from steadybeat.console.ui import charts
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.rendering import render
from steadybeat.console.vitals import Vitals
from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger import queries, run_lists, workload
from steadybeat.ledger.models import Run, Scope, Status
from steadybeat.ledger.upkeep import rollups

SHOWN = 6


@page(scoped=True)
def overview(request: PageRequest) -> HttpResponse:
    scope = request.principal.scope
    hours = rollups.outcomes_by_hour(scope, request.now)
    totals = sum((Counter(counts) for _start, counts in hours), Counter[str]())
    running = lookups.running(scope).defer(*lookups.LARGE_COLUMNS)
    counts = {state: Count("pk", filter=queries.IN_STATE[state]) for state in ("current", "failing", "paused")}
    context = {
        "incidents": list(incidents(scope, only_open=True)[:SHOWN]),
        "platform_problems": [] if scope.is_everything else platform_problems(scope),
        "waiting": lookups.with_steps(list(lookups.waiting_approvals(scope).order_by("due_at")[:SHOWN])),
        "mute": mute_of(scope, None, request.now),
        "vitals": Vitals.at(scope, request.now),
        "jobs": queries.jobs(scope).aggregate(**{f"{name}_count": count for name, count in counts.items()}),
        "chart": charts.outcome_chart(hours, request.zone),
        "totals": [
            (status, totals[status])
            for status in charts.STACKED
            if totals[status] or status in (Status.SUCCEEDED, Status.FAILED)
        ],
        "running": lookups.with_jobs(scope, list(running[:SHOWN])),
        "load": workload.total(scope, request.now),
        "next_up": list(lookups.next_up(scope)[: SHOWN + 2]),
        "failures": lookups.with_jobs(scope, _latest_failures(scope)),
    }
    return render(request, "overview", context)


def _latest_failures(scope: Scope) -> list[Run]:
    """One for each job, so that a job that fails every second does not crowd out the one that failed last night."""
    found = [pair for status in FAILURES for pair in run_lists.first_of_each_job(scope, status, SHOWN).items()]
    latest = dict(sorted(found))
    return list(
        Run.objects.filter(pk__in=sorted(latest.values())[-SHOWN:]).defer(*lookups.LARGE_COLUMNS).order_by("-id")
    )
