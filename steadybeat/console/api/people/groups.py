"""Groups and their roles. In a host project, only those that have a role are listed."""

from typing import Any

from ninja import Query
from pydantic import Field

from steadybeat.access import group_roles, groups
from steadybeat.access.group_roles import GroupSummary
from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import BODY, PathName, Text
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.people import roles
from steadybeat.console.api.routing import Routes
from steadybeat.console.people import acts, lookups

routes = Routes(tags=["Groups"])

GROUP_PATH = "/groups/{path:group_name}"


class Group(roles.Holder):
    members: int = Field(description="How many; `GET /users?group=NAME` lists them.")


class ChangedGroup(Group, roles.Warned):
    pass


class GroupFilter(Paging):
    search: Text = Field("", description="A part of the name, in any case.")


@routes.route("GET", "/groups", Role.ADMIN, outputs.Page[Group])
def list_groups(request: AuthenticatedRequest, query: Query[GroupFilter]) -> Any:
    """By name. In a host project, only those that have a role."""
    found, cursor = query.take(lookups.groups(query.search), "name")
    return {"items": [_data(group) for group in group_roles.describe(found)], "next_cursor": cursor}


@routes.route("POST", f"{GROUP_PATH}/role", Role.ADMIN, ChangedGroup)
def set_group_role(request: AuthenticatedRequest, group_name: PathName, body: roles.RoleChange = BODY) -> Any:
    """The global role, or that in one team, for every member. The standalone app creates the group if need be."""
    acts.set_group_role(request.principal, group_name, roles.role_named(body.role), body.team)
    [changed] = group_roles.describe(groups.stored().filter(name=group_name))
    return _data(changed) | {"warnings": body.warnings()}


@routes.route("GET", GROUP_PATH, Role.ADMIN, Group)
def get_group(request: AuthenticatedRequest, group_name: PathName) -> Any:
    return _data(lookups.group_named(group_name))


def _data(group: GroupSummary) -> dict[str, Any]:
    return {"name": group.name, **roles.data_of(group.roles), "members": group.member_count}
