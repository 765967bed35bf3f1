"""API tokens: random, shown once and stored hashed."""

import hashlib
import secrets
from collections.abc import Collection
from datetime import timedelta

from django.db import IntegrityError

from steadybeat.access.groups import check_name
from steadybeat.access.models import Token
from steadybeat.access.roles import Role
from steadybeat.executors.jobs.fields import NAME_LIMIT
from steadybeat.executors.text import storable_text
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.transaction import transaction

PREFIX = "sbt_"
"""Lets secret scanners recognize a token."""
_LAST_USED_RESOLUTION = timedelta(minutes=1)


def create(
    name: str,
    role: Role,
    *,
    actor: str,
    lifetime: timedelta | None = None,
    groups: Collection[str] = (),
    teams: Collection[str] = (),
    jobs: Collection[str] = (),
) -> str:
    """Returns the secret, which is not stored and so cannot be retrieved later."""
    if not (0 < len(name) <= NAME_LIMIT and name.isprintable() and name == name.strip()):
        raise RefusedError(f"a token's name must have 1 to {NAME_LIMIT} visible characters")
    for group in groups:
        check_name(group)
    secret = PREFIX + secrets.token_urlsafe(32)
    try:
        with transaction() as txn:
            Token.objects.create(
                name=name,
                role=role,
                groups=sorted(set(groups)) or None,
                teams=sorted(set(teams)) or None,
                jobs=sorted(set(jobs)) or None,
                digest=_digest(secret),
                created_at=txn.now,
                created_by=actor[:255],
                expires_at=None if lifetime is None else txn.now + lifetime,
            )
            detail = {"groups": ", ".join(groups)} if groups else {}
            txn.audit(actor, "token created", None, token=name, role=role.word, **detail)
    except IntegrityError:
        raise RefusedError(f'a token named "{name}" exists already; revoke it or choose another name') from None
    return secret


def revoke(name: str, *, actor: str) -> None:
    with transaction() as txn:
        if not Token.objects.filter(name=storable_text(name)).delete()[0]:
            raise NotFoundError(f'no token named "{name}"')
        txn.audit(actor, "token revoked", token=name)


def verify(secret: str) -> Token | None:
    """The token with this secret, unless it has expired. Records the use in `last_used_at`."""
    if not (token := Token.objects.filter(digest=_digest(secret)).first()):
        return None
    now = database.now()
    if token.expires_at and token.expires_at <= now:
        return None
    if not token.last_used_at or now - token.last_used_at >= _LAST_USED_RESOLUTION:
        Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


def _digest(secret: str) -> str:
    # With 256 random bits there is nothing to guess, so a slow hash would only slow every request.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
