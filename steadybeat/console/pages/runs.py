"""Lists of runs."""

from typing import Any

from django.http import HttpResponse

from steadybeat.console import lookups
from steadybeat.console.ui.filters import Labels, choice
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of
from steadybeat.console.ui.rendering import render
from steadybeat.ledger import run_lists
from steadybeat.ledger.models import Job, Scope, Status, Trigger

_TRIGGERS = [Trigger.ENQUEUED, run_lists.NOT_ENQUEUED]


@page(scoped=True)
def runs(request: PageRequest) -> HttpResponse:
    labels = Labels.of(request)
    context = filtered(request, labels.scope)
    shown = lookups.with_jobs(request.principal.scope, context["runs"])
    return render(request, "runs", context | {"labels": labels, "runs": shown})


def filtered(request: PageRequest, scope: Scope, job: Job | None = None) -> dict[str, Any]:
    status = choice(request, "status", list(Status))
    trigger = choice(request, "trigger", _TRIGGERS) if job else ""
    # Enqueued runs can bury a job's other runs.
    triggers = _TRIGGERS if job and (trigger or run_lists.has_enqueued_runs(job)) else []
    listed = page_of(request, run_lists.listed(scope, job, status, trigger, without=lookups.LARGE_COLUMNS))
    filters = {"status": status, "statuses": list(Status), "trigger": trigger, "triggers": triggers}
    return {"page": listed, "runs": listed.rows, **filters}
