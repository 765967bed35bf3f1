"""Describes a principal to the ledger, which decides what it may define."""

from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.ledger.authoring.author import Author


def author_of(principal: Principal) -> Author:
    return Author(principal.actor, principal.scope, principal.scope_for(Role.ADMIN))
