"""Makes, rotates and revokes a job's ping URL."""

from typing import Any

from ninja import Schema
from pydantic import Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console.api.routing import Routes
from steadybeat.console.outside import addresses
from steadybeat.ledger.outside import keys

routes = Routes(tags=["Outside jobs"])


class PingUrl(Schema):
    url: str = Field(description="Only a hash of its key is kept, so it cannot be shown again.")


class Revocation(Schema):
    revoked: bool = Field(description="False if the job had no ping URL.")


@routes.route("POST", "/jobs/{path:name}/ping-url", Role.ADMIN, PingUrl, status=201)
def make_ping_url(request: AuthenticatedRequest, name: str) -> Any:
    """For an outside job that has none."""
    return {"url": addresses.ping_url(keys.create(name, **_asker(request)), request)}


@routes.route("POST", "/jobs/{path:name}/rotate-ping-url", Role.ADMIN, PingUrl, status=201)
def rotate_ping_url(request: AuthenticatedRequest, name: str) -> Any:
    """Any earlier one stops working at once."""
    return {"url": addresses.ping_url(keys.create(name, rotate=True, **_asker(request)), request)}


@routes.route("POST", "/jobs/{path:name}/revoke-ping-url", Role.ADMIN, Revocation)
def revoke_ping_url(request: AuthenticatedRequest, name: str) -> Any:
    """The job's slots are still expected, and so will be missed."""
    return {"revoked": keys.revoke(name, **_asker(request))}


def _asker(request: AuthenticatedRequest) -> dict[str, Any]:
    return {"actor": request.principal.actor, "administered": request.principal.scope_for(Role.ADMIN)}
