"""Incidents, their alerts and deliveries, and mutes."""

from typing import Any
from uuid import UUID

from ninja import Query
from pydantic import Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes
from steadybeat.alerts.queries import active_mutes, alert_list, alerts, alerts_of, as_shown, incident_list
from steadybeat.alerts.rules import followup
from steadybeat.alerts.shapes import Alert, Incident, Mute
from steadybeat.console import lookups
from steadybeat.console.api import outputs
from steadybeat.console.api.actions import MuteRequest
from steadybeat.console.api.paging import OfJobs, Paging
from steadybeat.console.api.routing import Routes
from steadybeat.ledger.db import database

routes = Routes(tags=["Incidents"])

ALERTS_SHOWN = 50


class IncidentDetail(Incident):
    alerts: list[Alert] = Field(description=f"The latest {ALERTS_SHOWN}, newest first.")


class IncidentFilter(OfJobs):
    open: bool | None = None


class AlertFilter(OfJobs):
    incident: UUID | None = None


@routes.route("GET", "/incidents", Role.VIEWER, outputs.Page[Incident], scoped=True)
def list_incidents(request: AuthenticatedRequest, query: Query[IncidentFilter]) -> Any:
    """Newest first."""
    found = incident_list(*query.within(request.principal.scope), is_open=query.open)
    rows, cursor = query.take(found, "-id")
    return {"items": Incident.listing(mutes.InForce(database.now()).marked(rows)), "next_cursor": cursor}


@routes.route("GET", "/incidents/{incident_id}", Role.VIEWER, IncidentDetail)
def get_incident(request: AuthenticatedRequest, incident_id: UUID) -> Any:
    """With its alerts and their deliveries."""
    [incident] = mutes.InForce(database.now()).marked([lookups.incident_by_id(request.principal.scope, incident_id)])
    found = alerts_of(incident)[:ALERTS_SHOWN]
    return Incident.listing([incident])[0] | {"alerts": [Alert.data(alert) for alert in found]}


@routes.route("POST", "/incidents/{incident_id}/resolve", Role.OPERATOR, IncidentDetail)
def resolve_incident(request: AuthenticatedRequest, incident_id: UUID) -> Any:
    """Closes it by hand. Further trouble opens a new one."""
    followup.resolve(incident_id, actor=request.principal.actor)
    return get_incident(request, incident_id)


@routes.route("POST", "/incidents/{incident_id}/mute", Role.OPERATOR, Mute)
def mute_incident(request: AuthenticatedRequest, incident_id: UUID, body: MuteRequest) -> Any:
    """Mutes its job or its part of the platform, and so their later incidents too."""
    name, of_platform = _subject_of(request, incident_id)
    actor = request.principal.actor
    return Mute.data(mutes.mute(name, body.end(), actor=actor, reason=body.reason, of_platform=of_platform))


@routes.route("POST", "/incidents/{incident_id}/unmute", Role.OPERATOR, None, status=204)
def unmute_incident(request: AuthenticatedRequest, incident_id: UUID) -> Any:
    """Ends the mute of its job or its part of the platform. A mute of everything stays."""
    name, of_platform = _subject_of(request, incident_id)
    mutes.unmute(name, actor=request.principal.actor, of_platform=of_platform)


def _subject_of(request: AuthenticatedRequest, incident_id: UUID) -> tuple[str, bool]:
    """Its name, and whether it is a part of the platform. A job may have been renamed since the incident opened."""
    scope = request.principal.scope
    incident = lookups.incident_by_id(scope, incident_id)
    return (lookups.job_by_id(scope, incident.job_id).name, False) if incident.job_id else (incident.subject, True)


@routes.route("GET", "/alerts", Role.VIEWER, outputs.Page[Alert], scoped=True)
def list_alerts(request: AuthenticatedRequest, query: Query[AlertFilter]) -> Any:
    """Newest first, with their deliveries."""
    scope, job = query.within(request.principal.scope)
    found = alerts(scope, job)
    if query.incident:
        found = found.filter(incident_id=query.incident)
    return query.page(found if job or query.incident else alert_list(scope), "-id", Alert.data)


@routes.route("GET", "/mutes", Role.VIEWER, outputs.Page[Mute], scoped=True)
def list_mutes(request: AuthenticatedRequest, query: Query[Paging]) -> Any:
    """Those that are in force."""
    scope = request.principal.scope
    return query.page(active_mutes(scope, database.now()), "key", lambda mute: Mute.data(as_shown(scope, mute)))
