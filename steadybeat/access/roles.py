"""Roles, and which ones a user has. A role is a Django permission, so a host can give it to its own groups."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Self

from steadybeat.access.permissions import Permissions, Stored, stored_for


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


USER_ROLES = (Role.VIEWER, Role.OPERATOR, Role.ADMIN)
_BY_WORD = {role.word: role for role in USER_ROLES}


@dataclass(frozen=True)
class Roles:
    """Those of a user or a group. False if there is none."""

    everywhere: Role | None = None
    teams: Mapping[str, Role] = field(default_factory=dict)

    @classmethod
    def from_codenames(cls, codenames: Iterable[str]) -> Self:
        """Keeps the highest role for each team, and ignores other permissions."""
        highest = dict(sorted(filter(None, map(parse_codename, codenames))))
        return cls(highest.pop("", None), highest)

    def __bool__(self) -> bool:
        return bool(self.everywhere or self.teams)

    def held(self, team: str | None) -> Role | None:
        """The role in that very team or, for None, the global one."""
        return self.everywhere if team is None else self.teams.get(team)

    def replacing(self, team: str | None, role: Role | None) -> Self:
        if team is None:
            return replace(self, everywhere=role)
        return replace(self, teams={name: held for name, held in {**self.teams, team: role}.items() if held})

    @property
    def team_words(self) -> dict[str, str]:
        return {team: role.word for team, role in sorted(self.teams.items())}


def codenames_for(role: Role, team: str) -> tuple[str, str]:
    """The usual codename of a role in a team, and one for when the database takes that for another team's.

    MySQL ignores case and accents in the unique index on codenames. No team's name has a comma.
    """
    usual = f"{role.word}:{team}"
    return usual, f"{usual},{hashlib.sha256(team.encode()).hexdigest()[:16]}"


def parse_codename(codename: str) -> tuple[str, Role] | None:
    """The team, which is "" for a global role, and the role. None for any other permission."""
    word, colon, rest = codename.partition(":")
    team = rest.partition(",")[0]
    return (team, _BY_WORD[word]) if word in _BY_WORD and bool(team) == bool(colon) else None


def roles_of(user: Any, stored: Stored | None = None) -> Roles:
    """Superusers are global admins. Being logged in, or staff, gives no role."""
    if not (user and user.is_authenticated and user.is_active and hasattr(user, "has_perm")):
        return Roles()
    held = Permissions(user, stored or stored_for([user])[user.pk])
    return Roles.from_codenames(filter(held.includes, filter(parse_codename, {*_BY_WORD, *held.candidates()})))


def role_of(user: Any) -> Role | None:
    """The global role."""
    return roles_of(user).everywhere
