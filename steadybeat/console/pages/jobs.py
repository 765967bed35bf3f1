"""The list of jobs."""

from typing import get_args

from django.http import HttpResponse

from steadybeat.alerts import mutes
from steadybeat.console import lookups
from steadybeat.console.authorization import may_operate
from steadybeat.console.ui.filters import Labels, choice
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.console.ui.rendering import render
from steadybeat.ledger import paging, queries, workload
from steadybeat.ledger.models import Origin
from steadybeat.tasks.bridge.states import States

STATE_BUTTONS = ("", "failing", "running", "paused", "held", "disabled", "retired")
"""Any other state gets a button only while the address asks for it."""


@page(scoped=True)
def jobs(request: PageRequest) -> HttpResponse:
    labels = Labels.of(request)
    origins = [origin for origin in Origin if origin != Origin.STEP]
    state = choice(request, "state", get_args(queries.StateFilter))
    filters = {name: parameter(request, name) for name in ("q", "executor")}
    filters |= {"state": state, "origin": choice(request, "origin", origins)}
    exact = {name: filters[name] for name in ("origin", "executor") if filters[name]}
    states = States()
    found = queries.jobs(
        labels.scope, state=state or "current", search=filters["q"], left_to_stock=states.left_to_stock
    )
    found = found.filter(**exact).defer("settings")
    listed = page_of(request, paging.searched(found, "name") if any(filters.values()) else found, "name")
    strips = lookups.recent_statuses(listed.rows)
    loads = workload.workloads(listed.rows, request.now)
    muted = set(mutes.active(request.now).filter(job_id__in=[job.pk for job in listed.rows]).values_list("job_id"))
    context = {
        "page": listed,
        "rows": [(job, states.of(job), strips[job.pk], loads[job.pk], (job.pk,) in muted) for job in listed.rows],
        "filters": filters,
        "is_filtered": any(filters.values()) or labels.is_set or bool(listed.first_url),
        "states": list(dict.fromkeys([*STATE_BUTTONS, state])),
        "origins": origins,
        "labels": labels,
        "may_operate": any(may_operate(request.principal, job) for job in listed.rows),
    }
    return render(request, "jobs", context)
