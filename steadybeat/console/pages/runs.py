"""Lists of runs."""

from functools import partial
from typing import Any

from django.http import HttpResponse

from steadybeat.console import lookups
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of, page_of_search
from steadybeat.console.ui.rendering import render
from steadybeat.console.ui.run_filters import TRIGGERS, RunChoices
from steadybeat.ledger import run_lists
from steadybeat.ledger.models import Cause, Job, Status


@page(scoped=True)
def runs(request: PageRequest) -> HttpResponse:
    context = filtered(request)
    shown = run_lists.with_jobs(request.principal.scope, context["runs"])
    return render(request, "runs", context | {"labels": context["choices"].labels, "runs": shown})


def filtered(request: PageRequest, job: Job | None = None) -> dict[str, Any]:
    choices = RunChoices.of(request, job)
    wanted = choices.wanted
    if wanted.is_by_end:
        listed = page_of_search(request, partial(run_lists.by_end, wanted, without=lookups.LARGE_COLUMNS))
    else:
        listed = page_of(request, run_lists.listed(wanted, without=lookups.LARGE_COLUMNS))
    # Enqueued runs can bury a job's other runs.
    triggers = ["", *TRIGGERS] if job and (wanted.trigger or run_lists.has_enqueued_runs(job)) else []
    return {
        "page": listed,
        "runs": listed.rows,
        "choices": choices,
        "status": choices.typed["status"],
        "statuses": list(Status),
        "causes": sorted(Cause),
        "status_links": [(status, choices.query_with(status=status)) for status in ("", *Status)],
        "trigger_links": [(trigger, choices.query_with(trigger=trigger)) for trigger in triggers],
    }
