"""Users. In a host project, only those who have a role are listed, and only their roles can be changed."""

import secrets
from typing import Any

from django.views.decorators.debug import sensitive_variables
from ninja import Query
from pydantic import BaseModel, Field, SecretStr

from steadybeat.access import directory
from steadybeat.access.directory import Account
from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import BODY, Input, PathName, Text
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.people import roles
from steadybeat.console.api.routing import Routes
from steadybeat.console.people import acts, lookups
from steadybeat.ledger import shapes

routes = Routes(tags=["Users"])

USER_PATH = "/users/{path:username}"


class User(roles.Holder):
    own_role: roles.RoleWord | None = Field(description="As `role`, without what groups or the project give.")
    own_teams: dict[str, roles.RoleWord] = Field(description="As `teams`, without what groups or the project give.")
    groups: list[str]
    active: bool
    locked: bool = Field(description="Whether logins from some address are refused, after too many wrong passwords.")
    sso: bool = Field(description="If so, each login replaces the user's roles and groups.")
    last_login: shapes.Time | None


class Password(BaseModel):
    password: str | None = Field(description="Only if it was generated. It cannot be read again.")


class ChangedUser(User, roles.Warned):
    pass


class CreatedUser(ChangedUser, Password):
    pass


class UserFilter(Paging):
    search: Text = Field("", description="A part of the name, in any case.")
    group: Text = Field("", description="Only the members of this group.")


class NewPassword(Input):
    password: SecretStr | None = Field(None, max_length=1000, description="Without it, one is generated.")

    def chosen(self) -> tuple[str, dict[str, str | None]]:
        """The password, and what the answer says of it."""
        if self.password is not None:
            return self.password.get_secret_value(), {"password": None}
        generated = secrets.token_urlsafe(18)
        return generated, {"password": generated}


class NewUser(NewPassword, roles.RoleChange):
    name: Text
    role: roles.RoleWord | None = Field("viewer", description="Null for none.")


class Membership(Input):
    group: Text


@routes.route("GET", "/users", Role.ADMIN, outputs.Page[User])
def list_users(request: AuthenticatedRequest, query: Query[UserFilter]) -> Any:
    """By name. In a host project, only those who have a role."""
    found, cursor = query.take(lookups.users(query.search, query.group), lookups.user_order())
    return {"items": [_data(account) for account in directory.describe(found)], "next_cursor": cursor}


@routes.route("POST", "/users", Role.ADMIN, CreatedUser, status=201)
@sensitive_variables()
def create_user(request: AuthenticatedRequest, body: NewUser = BODY) -> Any:
    """Not in a host project, with passwords switched off, or with a token that expires."""
    password, shown = body.chosen()
    name = acts.create_user(request.principal, body.name, password, roles.role_named(body.role), body.team)
    return _current(name) | shown | {"warnings": body.warnings()}


@routes.route("POST", f"{USER_PATH}/role", Role.ADMIN, ChangedUser)
def set_user_role(request: AuthenticatedRequest, username: PathName, body: roles.RoleChange = BODY) -> Any:
    """The global role, or that in one team. 409 for the last admin, and for a user of single sign-on."""
    acts.set_role(request.principal, username, roles.role_named(body.role), body.team)
    return _current(username) | {"warnings": body.warnings()}


@routes.route("POST", f"{USER_PATH}/password", Role.ADMIN, Password)
@sensitive_variables()
def set_user_password(request: AuthenticatedRequest, username: PathName, body: NewPassword = BODY) -> Any:
    """Also ends the user's sessions, and unlocks them. Not in a host project, or with a token that expires."""
    password, shown = body.chosen()
    acts.set_password(request.principal, username, password)
    return shown


@routes.route("POST", f"{USER_PATH}/unlock", Role.ADMIN, User)
def unlock_user(request: AuthenticatedRequest, username: PathName) -> Any:
    """Forgets the wrong passwords that were sent for the user. Not in a host project."""
    acts.unlock(request.principal, username)
    return _current(username)


@routes.route("POST", f"{USER_PATH}/add-to-group", Role.ADMIN, ChangedUser)
def add_user_to_group(request: AuthenticatedRequest, username: PathName, body: Membership = BODY) -> Any:
    """Gives the user the group's roles and approvals, and creates the group if need be. Not in a host project."""
    warnings = acts.add_to_group(request.principal, username, body.group)
    return _current(username) | {"warnings": warnings}


@routes.route("POST", f"{USER_PATH}/remove-from-group", Role.ADMIN, User)
def remove_user_from_group(request: AuthenticatedRequest, username: PathName, body: Membership = BODY) -> Any:
    """Not in a host project."""
    acts.remove_from_group(request.principal, username, body.group)
    return _current(username)


# These come last, because their path accepts any name and would match the paths above too.
@routes.route("GET", USER_PATH, Role.ADMIN, User)
def get_user(request: AuthenticatedRequest, username: PathName) -> Any:
    return _data(lookups.account_named(username))


@routes.route("DELETE", USER_PATH, Role.ADMIN, None, status=204)
def delete_user(request: AuthenticatedRequest, username: PathName) -> Any:
    """The tokens that the user made stay valid. 409 for the last admin. Not in a host project."""
    acts.delete_user(request.principal, username)


def _current(name: str) -> dict[str, Any]:
    return _data(directory.get_account(name))


def _data(account: Account) -> dict[str, Any]:
    return {
        "name": account.name,
        **roles.data_of(account.roles),
        **roles.data_of(account.own_roles, "own_"),
        "groups": account.groups,
        "active": account.is_active,
        "locked": account.is_locked,
        "sso": account.uses_sso,
        "last_login": account.last_login,
    }
