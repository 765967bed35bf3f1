"""The list of jobs."""

from django.db.models import Value
from django.db.models.functions import Lower
from django.http import HttpResponse

from steadybeat.alerts import mutes
from steadybeat.console import queries as listing
from steadybeat.console.ui.guards import Visit, page
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.console.ui.rendering import render
from steadybeat.ledger import queries
from steadybeat.ledger.models import Origin
from steadybeat.tasks.bridge.states import States


@page()
def jobs(request: Visit) -> HttpResponse:
    asked = {name: parameter(request, name) for name in ("q", "state", "origin", "executor")}
    found = queries.jobs().defer("settings").filter(listing.JOB_FILTERS.get(asked["state"], listing.JOB_FILTERS[""]))
    found = found.filter(**{name: asked[name] for name in ("origin", "executor") if asked[name]})
    states = States()
    if asked["state"] == "disabled":
        found = found.exclude(states.left_to_stock())
    for term in asked["q"][:200].split()[:5]:
        found = found.alias(lower_name=Lower("name")).filter(lower_name__contains=Lower(Value(term)))
    listed = page_of(request, found, "name")
    strips = listing.recent_statuses(listed.rows)
    muted = set(mutes.active(request.now).filter(job_id__in=[job.pk for job in listed.rows]).values_list("job_id"))
    context = {
        "page": listed,
        "rows": [(job, states.of(job), strips[job.pk], (job.pk,) in muted) for job in listed.rows],
        "asked": asked,
        "is_filtered": any(asked.values()) or bool(listed.first_url),
        "states": list(listing.JOB_FILTERS),
        "origins": list(Origin),
    }
    return render(request, "jobs", context)
