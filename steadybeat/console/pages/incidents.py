"""Incidents, their alerts and the alerts' deliveries."""

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.alerts import mutes, queries
from steadybeat.alerts.models import Incident
from steadybeat.alerts.rules import followup
from steadybeat.console.ui import notices
from steadybeat.console.ui.filters import Labels, choice
from steadybeat.console.ui.guards import PageRequest, action, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.paging import page_of
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.errors import RefusedError

MUTES_SHOWN = 20


@page(scoped=True)
def incidents(request: PageRequest) -> HttpResponse:
    labels = Labels.of(request)
    visible = request.principal.scope
    state = choice(request, "state", ["open"])
    muted = queries.active_mutes(labels.scope, request.now).order_by("key")[:MUTES_SHOWN]
    listed = page_of(request, queries.incident_list(labels.scope, is_open=True if state else None))
    mutes.InForce(request.now).marked(listed.rows)
    context = {
        "labels": labels,
        "state": state,
        "page": listed,
        "platform_problems": [] if labels.scope.is_everything else queries.platform_problems(labels.scope),
        "mutes": [queries.as_shown(visible, mute) for mute in muted],
        "undelivered": queries.undelivered(labels.scope).count(),
    }
    return render(request, "incidents", context)


@page(scoped=True)
def alerts(request: PageRequest) -> HttpResponse:
    labels = Labels.of(request)
    listed = page_of(request, queries.alert_list(labels.scope))
    return render(request, "alerts", {"labels": labels, "page": listed})


@page()
def incident(request: PageRequest, incident: Incident) -> HttpResponse:
    mute = incident.is_open and mutes.InForce(request.now).of(incident)
    context = {
        "incident": incident,
        "mute": mute and queries.as_shown(request.principal.scope, mute),
        "page": page_of(request, queries.alerts_of(incident)),
    }
    return render(request, "incident", context)


@action()
def resolve(request: PageRequest, incident: Incident) -> HttpResponse:
    try:
        followup.resolve(incident.id, actor=request.principal.actor)
        notices.add(request, _("The incident is closed. Further trouble opens a new one."))
    except RefusedError as error:
        notices.add_refusal(request, error)
    return redirect(request, "incident", incident.id)
