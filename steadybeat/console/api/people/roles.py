"""Roles as the routes for users and groups take and give them."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from steadybeat.access import teams
from steadybeat.access.roles import Role, Roles
from steadybeat.console.api.inputs import Input, Text

RoleWord = Literal["viewer", "operator", "admin"]


class RoleChange(Input):
    role: RoleWord | None = Field(description="Null takes the role away.")
    team: Text | None = Field(None, description="Without it, the role is the global one.")

    def warnings(self) -> list[str]:
        return teams.warnings([self.team]) if self.role and self.team else []


class Holder(BaseModel):
    name: str
    role: RoleWord | None = Field(description="The global role.")
    teams: dict[str, RoleWord] = Field(description="The role in each team.")


class Warned(BaseModel):
    warnings: list[str] = Field(description="What may be mistyped: new groups, and teams and jobs that match no job.")


def role_named(word: str | None) -> Role | None:
    return Role[word.upper()] if word else None


def data_of(roles: Roles, prefix: str = "") -> dict[str, Any]:
    return {f"{prefix}role": roles.everywhere and roles.everywhere.word, f"{prefix}teams": roles.team_words}
