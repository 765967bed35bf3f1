"""Whether everything ran, what went wrong, and what runs next."""

from collections import Counter

from django.http import HttpResponse

from steadybeat.alerts import mutes
from steadybeat.alerts.queries import incidents, mute_of
from steadybeat.console import lookups
from steadybeat.console.status import display, verdict
from steadybeat.console.status.problems import Kind
from steadybeat.console.ui import charts
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.rendering import render
from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger import run_lists, workload
from steadybeat.ledger.models import Run, Scope, Status
from steadybeat.ledger.search.across_jobs import AcrossJobs
from steadybeat.ledger.upkeep import rollups

SHOWN = 6


@page(scoped=True)
def overview(request: PageRequest) -> HttpResponse:
    scope = request.principal.scope
    hours = rollups.outcomes_by_hour(scope, request.now)
    totals = sum((Counter(counts) for _start, counts in hours), Counter[str]())
    running = lookups.running(scope).defer(*lookups.LARGE_COLUMNS)
    found = verdict.of_scope(scope, request.now)
    context = {
        "incidents": mutes.InForce(request.now).marked(incidents(scope, only_open=True)[:SHOWN]),
        "platform_problems": [problem.subject for problem in found.problems if problem.kind is Kind.PLATFORM_INCIDENT],
        "waiting": lookups.with_steps(list(lookups.waiting_approvals(scope).order_by("due_at")[:SHOWN])),
        "mute": mute_of(scope, None, request.now),
        "is_all_clear": found.is_all_clear,
        "is_on_hold": any(problem.kind is Kind.HOLD for problem in found.problems),
        "problems": display.listing(request, found.problems),
        "vitals": found.vitals,
        "jobs": found.jobs,
        "own_teams": sorted(scope.teams or ()),
        "chart": charts.outcome_chart(hours, request.zone),
        "totals": _legend(totals),
        "running": run_lists.with_jobs(scope, list(running[:SHOWN])),
        "load": workload.total(scope, request.now),
        "next_up": list(lookups.next_up(scope)[: SHOWN + 2]),
        "failures": run_lists.with_jobs(scope, _latest_failures(scope)),
    }
    return render(request, "overview", context)


def _legend(totals: Counter[str]) -> list[tuple[str, int]]:
    """The failed runs include the lost ones, whose own count follows."""
    others = [status for status in charts.STACKED if status not in FAILURES]
    return [
        *((status, totals[status]) for status in others if totals[status] or status == Status.SUCCEEDED),
        (Status.FAILED, sum(totals[status] for status in FAILURES)),
        *([(Status.LOST, totals[Status.LOST])] if totals[Status.LOST] else []),
    ]


def _latest_failures(scope: Scope) -> list[Run]:
    """One for each job, so that a job that fails every second does not crowd out the one that failed last night."""
    runs = AcrossJobs(scope)
    found = [pair for status in FAILURES for pair in runs.first_of_each_job(status, SHOWN).items()]
    latest = dict(sorted(found))
    return list(
        Run.objects.filter(pk__in=sorted(latest.values())[-SHOWN:]).defer(*lookups.LARGE_COLUMNS).order_by("-id")
    )
