"""Roles, and which one a user has. A role is a Django permission, so a host can give it to its own groups."""

from enum import IntEnum
from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import PermissionsMixin


class Role(IntEnum):
    """Each role includes the rights of the lower ones. Tokens store these numbers, and none is falsy."""

    METRICS = -1
    """Only for tokens."""
    VIEWER = 1
    OPERATOR = 2
    ADMIN = 3

    @property
    def word(self) -> str:
        return self.name.lower()

    @property
    def permission(self) -> str:
        return f"steadybeat.{self.word}"

    def codename_in(self, team: str) -> str:
        """That of the permission which gives the role in a team or, for "", everywhere."""
        return f"{self.word}:{team}" if team else self.word


USER_ROLES = (Role.VIEWER, Role.OPERATOR, Role.ADMIN)


def role_of(user: Any) -> Role | None:
    """Superusers are admins. Being logged in, or staff, gives no role."""
    if not (user and user.is_authenticated and user.is_active and hasattr(user, "has_perm")):
        return None
    return next((role for role in reversed(USER_ROLES) if _has_role(user, role)), None)


def team_roles_of(user: Any) -> dict[str, Role]:
    """The highest role in each team, from the permissions `steadybeat.ROLE:TEAM`."""
    model_user: Any = user
    stored = ModelBackend().get_all_permissions(model_user) if isinstance(user, PermissionsMixin) else ()
    named = [name.partition(":") for name in stored]
    return {team: role for role in USER_ROLES for held, _, team in named if team and held == role.permission}


def _has_role(user: Any, role: Role) -> bool:
    answer = has_perm(user, role.permission)
    if answer is None:
        # Nautobot accepts only names of the form <app>.<action>_<model>, so the role becomes the action. No role is
        # named "view", an action that Nautobot can be configured to allow for everyone.
        return _is_stored(user, role) or _is_granted(user, f"{role.permission}_token", "steadybeat.nobody_token")
    return answer and (_is_granted(user, role.permission, "steadybeat.nobody") or _is_stored(user, role))


def _is_granted(user: Any, permission: str, made_up: str) -> bool:
    """Ignores a backend that grants everything, detected with a made-up permission, except for staff and superusers."""
    is_site_admin = getattr(user, "is_superuser", False) or getattr(user, "is_staff", False)
    return bool(has_perm(user, permission) and (is_site_admin or not has_perm(user, made_up)))


def _is_stored(user: Any, role: Role) -> bool:
    """Whether Django's own tables grant the role to the user or to one of the user's groups."""
    model_user: Any = user
    return isinstance(user, PermissionsMixin) and ModelBackend().has_perm(model_user, role.permission)


def has_perm(user: Any, permission: str) -> bool | None:
    """None if one of the project's authentication backends cannot parse the permission's name."""
    try:
        return bool(user.has_perm(permission))
    except (ValueError, LookupError):
        return None
