"""Groups, which say who may answer an approval. A user's are Django's; a token has only their names."""

from typing import Any

from django.db import router

from steadybeat.ledger.errors import RefusedError

NAME_LIMIT = 150


def names_of(user: Any) -> list[str]:
    """Read from the primary, so that a removal counts at once. A project's users may have no groups at all."""
    if not hasattr(user, "groups"):
        return []
    return sorted(user.groups.using(router.db_for_write(user.groups.model)).values_list("name", flat=True))


def check_name(name: str) -> None:
    if not (0 < len(name) <= NAME_LIMIT and name.isprintable() and name == name.strip()):
        raise RefusedError(f"a group's name must have 1 to {NAME_LIMIT} visible characters")
