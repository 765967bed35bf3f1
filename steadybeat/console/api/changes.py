"""The audit trail."""

from typing import Any

from ninja import Query
from pydantic import BaseModel, Field

from steadybeat.access.changes import visible_detail
from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console import lookups
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import Text
from steadybeat.console.api.paging import OfJobs
from steadybeat.console.api.routing import Routes
from steadybeat.ledger import models, shapes

routes = Routes(tags=["Audit"])


class Change(BaseModel):
    id: int
    at: shapes.Time
    actor: str
    action: str
    job: str | None
    detail: dict[str, Any]


class ChangeFilter(OfJobs):
    job: Text = Field("", description="The job that has this name, or else the one that had it last.")


@routes.route("GET", "/changes", Role.VIEWER, outputs.Page[Change], scoped=True)
def list_changes(request: AuthenticatedRequest, query: Query[ChangeFilter]) -> Any:
    """Who did what, newest first. Only admins see the changes to users and tokens."""
    changes = lookups.changes(request.principal, team=query.team, tag=query.tag, job=query.job)

    def as_data(change: models.Change) -> dict[str, Any]:
        return vars(change) | {"job": change.job_name or None, "detail": visible_detail(change, request.principal)}

    return query.page(changes, "-id", as_data)
