"""Teams and their default alert channels."""

from dataclasses import asdict
from typing import Any

from ninja import Query, Schema
from ninja.errors import HttpError
from pydantic import Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.alerts import teams
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import Input
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.routing import Routes

routes = Routes(tags=["Teams"])


class Team(Schema):
    name: str
    jobs: int = Field(description="Those that the caller may see, and that are not retired.")
    channels: list[str] = Field(description="For the alerts of its jobs that name none.")


class ChangedTeam(Team):
    warnings: list[str] = Field(description="Channels that are not set up, and a team without jobs: may be mistyped.")


class TeamChannels(Input):
    channels: list[str] = Field(description="With none, the project's default applies.")


@routes.route("GET", "/teams", Role.VIEWER, outputs.Page[Team], scoped=True)
def list_teams(request: AuthenticatedRequest, query: Query[Paging]) -> Any:
    """By name."""
    scope = request.principal.scope
    names, cursor = query.take_names(teams.names(scope))
    return {"items": teams.described(scope, names), "next_cursor": cursor}


@routes.route("PUT", "/teams/{path:team}/channels", Role.ADMIN, ChangedTeam, scoped=True)
def set_team_channels(request: AuthenticatedRequest, team: str, body: TeamChannels) -> Any:
    """The role is needed in that team."""
    principal = request.principal
    try:
        teams.set_channels(team, body.channels, actor=principal.actor, administered=principal.scope_for(Role.ADMIN))
    except teams.InvalidChannelsError as error:
        raise HttpError(422, str(error)) from None
    [changed] = teams.described(principal.scope, [teams.parse_name(team)])
    return asdict(changed) | {"warnings": teams.warnings(changed.name, changed.channels, principal.scope)}
