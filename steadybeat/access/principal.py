"""Who is making a request. Pages, the API, Flower and metrics all decide on access from a `Principal`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

from django.http import HttpRequest

from steadybeat.access.groups import names_of
from steadybeat.access.models import Token
from steadybeat.access.roles import Role, roles_of
from steadybeat.ledger.models import EVERYTHING, NOTHING, Job, Scope


class Grant(NamedTuple):
    role: Role
    scope: Scope


@dataclass(frozen=True)
class Principal:
    """An authenticated user or API token."""

    name: str
    """For display: the user's name, or "token:" and the token's name."""
    actor: str
    """The name in the audit trail."""
    role: Role | None
    """The role that it holds everywhere, if any."""
    grants: tuple[Grant, ...] = ()
    """The roles that it holds only for some jobs, lowest first. Each scope contains the next."""
    _find_groups: Callable[[], list[str]] = field(default=list, compare=False, repr=False)
    expires_at: datetime | None = None
    """When a token stops working."""

    @classmethod
    def for_user(cls, user: Any) -> Self:
        name = user.get_username()
        roles = roles_of(user)
        grants = tuple(
            Grant(role, Scope(teams=frozenset(team for team, held in roles.teams.items() if held >= role)))
            for role in sorted(set(roles.teams.values()))
        )
        return cls(name, f"console:{name}", roles.everywhere, grants, lambda: names_of(user))

    @classmethod
    def for_token(cls, token: Token) -> Self:
        name = f"token:{token.name}"
        role = Role(token.role)
        teams, jobs = (None if held is None else frozenset(held) for held in (token.teams, token.jobs))
        if (scope := Scope(teams, jobs)).is_everything:
            return cls(name, name, role, (), lambda: token.groups or [], token.expires_at)
        return cls(name, name, None, (Grant(role, scope),), lambda: token.groups or [], token.expires_at)

    @cached_property
    def groups(self) -> list[str]:
        return self._find_groups()

    @property
    def approves_for(self) -> list[str]:
        """Its groups, and the teams in which it is an operator or an admin. A global role adds none."""
        teams = (team for grant in self.grants if grant.role >= Role.OPERATOR for team in grant.scope.teams or ())
        return sorted({*self.groups, *teams})

    @property
    def scope(self) -> Scope:
        """The jobs that it may see. Every query of a request starts from this."""
        return self.scope_for(Role.VIEWER)

    def scope_for(self, needed: Role) -> Scope:
        """The jobs for which it has that role or a higher one."""
        if self.has_role(needed):
            return EVERYTHING
        return next((grant.scope for grant in self.grants if grant.role >= needed), NOTHING)

    def has_role(self, needed: Role) -> bool:
        """Whether it has that role or a higher one everywhere."""
        return self.role is not None and self.role >= needed

    @property
    def highest_role(self) -> Role | None:
        """The highest that it holds for any job."""
        return max(filter(None, [self.role, *(grant.role for grant in self.grants)]), default=None)

    def role_on(self, job: Job) -> Role | None:
        whole = job.whole if self.grants else job
        held = (grant.role for grant in self.grants if grant.scope.includes(whole))
        return max(filter(None, [self.role, *held]), default=None)


class AuthenticatedRequest(HttpRequest):
    """For type annotations: a request for which `authentication` has found a principal."""

    principal: Principal
    role: Role
    """Its role for the job that the address names, or else its highest one."""


def principal_of(request: HttpRequest) -> Principal | None:
    principal = getattr(request, "principal", None)
    # A host project's middleware may use the same attribute for something else.
    return principal if isinstance(principal, Principal) else None


def set_principal(request: HttpRequest, principal: Principal | None) -> Principal | None:
    vars(request)["principal"] = principal
    return principal
