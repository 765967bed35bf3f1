"""Lists of runs."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse

from steadybeat.console import lookups
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.models import Run, Status


@page()
def runs(request: PageRequest) -> HttpResponse:
    context = filtered(request, lookups.brief_runs())
    return render(request, "runs", context | {"runs": lookups.with_jobs(context["runs"])})


def filtered(request: PageRequest, found: QuerySet[Run]) -> dict[str, Any]:
    status = parameter(request, "status")
    listed = page_of(request, found.filter(status=status) if status else found)
    return {"page": listed, "runs": listed.rows, "status": status, "statuses": list(Status)}
