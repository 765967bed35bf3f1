"""Incidents, their alerts and deliveries, and mutes."""

from typing import Any
from uuid import UUID

from ninja import Query
from pydantic import Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes
from steadybeat.alerts.queries import alerts, incidents
from steadybeat.alerts.rules import followup
from steadybeat.alerts.shapes import Alert, Incident, Mute
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import Text
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.routing import Routes
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Job

routes = Routes(tags=["Incidents"])

ALERTS_SHOWN = 50


class IncidentDetail(Incident):
    alerts: list[Alert] = Field(description=f"The latest {ALERTS_SHOWN}, newest first.")


class IncidentFilter(Paging):
    job: Text = ""
    open: bool | None = None


class AlertFilter(Paging):
    job: Text = ""
    incident: UUID | None = None


@routes.route("GET", "/incidents", Role.VIEWER, outputs.Page[Incident])
def list_incidents(request: AuthenticatedRequest, query: Query[IncidentFilter]) -> Any:
    """Newest first."""
    found = incidents(_job(query.job))
    if query.open is not None:
        found = found.filter(closed_at__isnull=query.open)
    return query.page(found, "-id", Incident.data)


@routes.route("GET", "/incidents/{incident_id}", Role.VIEWER, IncidentDetail)
def get_incident(request: AuthenticatedRequest, incident_id: UUID) -> Any:
    """With its alerts and their deliveries."""
    if not (incident := incidents().filter(pk=incident_id).first()):
        raise NotFoundError(f"no incident {incident_id}")
    found = alerts().filter(incident_id=incident_id)[:ALERTS_SHOWN]
    return Incident.data(incident) | {"alerts": [Alert.data(alert) for alert in found]}


@routes.route("POST", "/incidents/{incident_id}/resolve", Role.OPERATOR, IncidentDetail)
def resolve_incident(request: AuthenticatedRequest, incident_id: UUID) -> Any:
    """Closes it by hand. Further trouble opens a new one."""
    followup.resolve(incident_id, actor=request.principal.actor)
    return get_incident(request, incident_id)


@routes.route("GET", "/alerts", Role.VIEWER, outputs.Page[Alert])
def list_alerts(request: AuthenticatedRequest, query: Query[AlertFilter]) -> Any:
    """Newest first, with their deliveries."""
    found = alerts(_job(query.job))
    if query.incident:
        found = found.filter(incident_id=query.incident)
    return query.page(found, "-id", Alert.data)


@routes.route("GET", "/mutes", Role.VIEWER, outputs.Page[Mute])
def list_mutes(request: AuthenticatedRequest, query: Query[Paging]) -> Any:
    """Those that are in force."""
    return query.page(mutes.active(database.now()).select_related("job"), "key", Mute.data)


def _job(name: str) -> Job | None:
    return queries.get_job(name) if name else None
