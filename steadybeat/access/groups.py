"""Groups, which say who may answer an approval. A user's are Django's; a token has only their names."""

from collections.abc import Collection
from typing import Any

from django.contrib.auth.models import Group
from django.db import router

from steadybeat.access.models import Token
from steadybeat.ledger.errors import RefusedError

NAME_LIMIT = 150


def names_of(user: Any) -> list[str]:
    """Read from the primary, so that a removal counts at once. A project's users may have no groups at all."""
    if not hasattr(user, "groups"):
        return []
    return sorted(user.groups.using(router.db_for_write(user.groups.model)).values_list("name", flat=True))


def unknown(names: Collection[str]) -> list[str]:
    """Those that no user or token can be in, since there is no such group."""
    of_users = Group.objects.filter(name__in=names).values_list("name", flat=True)
    of_tokens = Token.objects.exclude(groups=None).values_list("groups", flat=True)
    return sorted(set(names).difference(of_users, *of_tokens))


def check_name(name: str) -> None:
    if not (0 < len(name) <= NAME_LIMIT and name.isprintable() and name == name.strip()):
        raise RefusedError(f"a group's name must have 1 to {NAME_LIMIT} visible characters")
