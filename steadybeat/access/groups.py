"""Groups, which say who may answer an approval. A user's are Django's; a token has only their names."""

from collections.abc import Collection
from typing import Any

from django.contrib.auth.models import Group
from django.db import router
from django.db.models import QuerySet

from steadybeat.access import teams
from steadybeat.access.models import Token
from steadybeat.executors.labels import nearest
from steadybeat.executors.names import is_readable
from steadybeat.ledger.errors import RefusedError

NAME_LIMIT = 150


def names_of(user: Any) -> list[str]:
    """Read from the primary, so that a removal counts at once. A project's users may have no groups at all."""
    if not hasattr(user, "groups"):
        return []
    return sorted(user.groups.using(router.db_for_write(user.groups.model)).values_list("name", flat=True))


def unknown(names: Collection[str]) -> list[str]:
    """Those of an approval's names that are neither a group nor a team."""
    if not names:
        return []
    of_users = stored().filter(name__in=names).values_list("name", flat=True)
    of_tokens = Token.objects.exclude(groups=None).values_list("groups", flat=True)
    return teams.unknown(set(names).difference(of_users, *of_tokens))


def stored() -> QuerySet[Group]:
    return Group.objects.using(router.db_for_write(Group))


def get_or_create(name: str) -> tuple[Group, bool]:
    check_name(name)
    group, is_new = stored().get_or_create(name=name)
    if group.name != name:  # MySQL ignores case and accents here, but approvals do not.
        raise RefusedError(f'there is a group "{group.name}" already; write its name exactly')
    return group, is_new


def hint_for(name: str) -> str:
    """A "did you mean" suffix with the nearest other group, or ""."""
    return nearest(name, (each for each in stored().values_list("name", flat=True) if each != name))


def check_name(name: str) -> None:
    if not (0 < len(name) <= NAME_LIMIT and is_readable(name) and name == name.strip()):
        raise RefusedError(f"a group's name must have 1 to {NAME_LIMIT} visible characters")
