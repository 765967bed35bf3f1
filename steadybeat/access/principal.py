"""Who is making a request. Pages, the API, Flower and metrics all decide on access from a `Principal`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from django.http import HttpRequest

from steadybeat.access.groups import names_of
from steadybeat.access.models import Token
from steadybeat.access.roles import Role, role_of


@dataclass(frozen=True)
class Principal:
    """An authenticated user or API token."""

    name: str
    """For display: the user's name, or "token:" and the token's name."""
    actor: str
    """The name in the audit trail."""
    role: Role | None
    """None for a user who is logged in but has no role in Steadybeat."""
    _find_groups: Callable[[], list[str]] = field(default=list, compare=False, repr=False)

    @classmethod
    def for_user(cls, user: Any) -> Self:
        name = user.get_username()
        return cls(name=name, actor=f"console:{name}", role=role_of(user), _find_groups=lambda: names_of(user))

    @classmethod
    def for_token(cls, token: Token) -> Self:
        name = f"token:{token.name}"
        return cls(name=name, actor=name, role=Role(token.role), _find_groups=lambda: token.groups or [])

    @cached_property
    def groups(self) -> list[str]:
        """Those for which it may answer approvals."""
        return self._find_groups()

    def has_role(self, needed: Role) -> bool:
        """Whether the principal has that role or a higher one."""
        return self.role is not None and self.role >= needed


class AuthenticatedRequest(HttpRequest):
    """For type annotations: a request for which `authentication` has found a principal."""

    principal: Principal


def principal_of(request: HttpRequest) -> Principal | None:
    principal = getattr(request, "principal", None)
    # A host project's middleware may use the same attribute for something else.
    return principal if isinstance(principal, Principal) else None


def set_principal(request: HttpRequest, principal: Principal | None) -> Principal | None:
    vars(request)["principal"] = principal
    return principal
