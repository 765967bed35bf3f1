"""Lists of runs."""

from typing import Any

from django.http import HttpResponse

from steadybeat.console import lookups
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.console.ui.rendering import render
from steadybeat.ledger import run_lists
from steadybeat.ledger.models import Job, Status, Trigger


@page()
def runs(request: PageRequest) -> HttpResponse:
    context = filtered(request)
    return render(request, "runs", context | {"runs": lookups.with_jobs(context["runs"])})


def filtered(request: PageRequest, job: Job | None = None) -> dict[str, Any]:
    status = parameter(request, "status")
    # Enqueued runs can bury a job's other runs.
    triggers = [Trigger.ENQUEUED, run_lists.NOT_ENQUEUED] if job and run_lists.has_enqueued_runs(job) else []
    trigger = chosen if (chosen := parameter(request, "trigger")) in triggers else ""
    listed = page_of(request, run_lists.listed(job, status, trigger, without=lookups.LARGE_COLUMNS))
    filters = {"status": status, "statuses": list(Status), "trigger": trigger, "triggers": triggers}
    return {"page": listed, "runs": listed.rows, **filters}
