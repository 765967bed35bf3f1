"""API tokens: random, shown once and stored hashed."""

import hashlib
import secrets
from collections.abc import Collection
from datetime import timedelta

from django.db import IntegrityError
from django.db.models import QuerySet

from steadybeat.access.groups import check_name
from steadybeat.access.models import Token
from steadybeat.access.roles import Role
from steadybeat.access.teams import parse_team
from steadybeat.executors.jobs.fields import NAME_LIMIT
from steadybeat.executors.names import is_readable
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
    """Returns the secret, which is not stored and so cannot be retrieved later.

    With teams or jobs, the role holds only for those. With both, a job must match both.
    """
    check_token_name(name)
    for group in groups:
        check_name(group)
    if role is Role.METRICS and (teams or jobs or groups):
        raise RefusedError("a metrics token reads all of /metrics and nothing else, so it takes no team, job or group")
    if lifetime is not None and lifetime <= timedelta(0):
        raise RefusedError("a token's lifetime must be longer than zero")
    lists = {
        "groups": sorted(set(groups)),
        "teams": sorted(set(map(parse_team, teams))),
        "jobs": sorted(set(map(parse_job_name, jobs))),
    }
    secret = PREFIX + secrets.token_urlsafe(32)
    try:
        with transaction() as txn:
            token = Token.objects.create(
                name=name,
                role=role,
                **{kind: names or None for kind, names in lists.items()},
                digest=_digest(secret),
                created_at=txn.now,
                created_by=actor[:255],
                expires_at=None if lifetime is None else txn.now + lifetime,
            )
            txn.audit(actor, "token created", None, **_audit_detail(token))
    except IntegrityError:
        raise RefusedError(f'a token named "{name}" exists already; revoke it or choose another name') from None
    return secret


def revoke(name: str, *, actor: str) -> None:
    with transaction() as txn:
        token = Token.objects.filter(name=storable_text(name)).first()
        if not (token and token.delete()[0]):
            raise NotFoundError(f'no token named "{name}"')
        txn.audit(actor, "token revoked", None, **_audit_detail(token))


def listed(search: str = "") -> QuerySet[Token]:
    found = Token.objects.order_by("name")
    return found.filter(name__icontains=storable_text(search)) if search else found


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


def check_token_name(name: str) -> None:
    if not (0 < len(name) <= NAME_LIMIT and is_readable(name) and name == name.strip()):
        raise RefusedError(f"a token's name must have 1 to {NAME_LIMIT} visible characters")


def parse_job_name(text: str) -> str:
    if not (0 < len(name := text.strip()) <= NAME_LIMIT and is_readable(name)):
        raise RefusedError(f"a job's name must have 1 to {NAME_LIMIT} visible characters")
    return name


def _audit_detail(token: Token) -> dict[str, str]:
    lists = {kind: ", ".join(names) for kind in ("teams", "jobs", "groups") if (names := getattr(token, kind))}
    expiry = {"expires": token.expires_at.isoformat(timespec="seconds")} if token.expires_at else {}
    return {"token": token.name, "role": Role(token.role).word, **lists, **expiry}


def _digest(secret: str) -> str:
    # With 256 random bits there is nothing to guess, so a slow hash would only slow every request.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
