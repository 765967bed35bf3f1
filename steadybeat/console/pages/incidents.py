"""Incidents, their alerts and the alerts' deliveries."""

import uuid

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.alerts import mutes, queries
from steadybeat.alerts.rules import followup
from steadybeat.console.ui import notices
from steadybeat.console.ui.guards import PageRequest, action, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.errors import NotFoundError, RefusedError

MUTES_SHOWN = 20


@page()
def incidents(request: PageRequest) -> HttpResponse:
    state = parameter(request, "state")
    context = {
        "state": state,
        "page": page_of(request, queries.incidents(only_open=state == "open")),
        "mutes": list(mutes.active(request.now).select_related("job").order_by("key")[:MUTES_SHOWN]),
        "undelivered": queries.undelivered().count(),
    }
    return render(request, "incidents", context)


@page()
def alerts(request: PageRequest) -> HttpResponse:
    return render(request, "alerts", {"page": page_of(request, queries.alerts())})


@page()
def incident(request: PageRequest, incident_id: uuid.UUID) -> HttpResponse:
    if not (found := queries.incidents().filter(pk=incident_id).first()):
        raise NotFoundError(_("there is no such incident; it may have been pruned"))
    its_alerts = queries.alerts().filter(incident_id=incident_id)
    return render(request, "incident", {"incident": found, "page": page_of(request, its_alerts)})


@action()
def resolve(request: PageRequest, incident_id: uuid.UUID) -> HttpResponse:
    try:
        followup.resolve(incident_id, actor=request.principal.actor)
        notices.add(request, _("The incident is closed. Further trouble opens a new one."))
    except RefusedError as error:
        notices.add_refusal(request, error)
    return redirect(request, "incident", incident_id)
