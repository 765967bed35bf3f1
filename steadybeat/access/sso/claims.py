"""Reads who someone is from the provider's claims."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from steadybeat.executors.names import is_ordinary


@dataclass(frozen=True)
class Person:
    issuer: str
    subject: str
    login_name: str
    """Like the full name and the address, only for display: people can often choose it."""
    full_name: str
    email: str
    groups: list[str] | None
    """None if the provider sent no such claim."""
    has_too_many_groups: bool
    """Microsoft Entra ID then sends a pointer to its own API in place of the claim."""

    @classmethod
    def from_claims(cls, claims: Mapping[str, Any], groups_claim: str) -> Self:
        groups = _texts(_find(claims, groups_claim))
        is_elsewhere = _find(claims.get("_claim_names"), groups_claim) or claims.get("hasgroups")
        return cls(
            issuer=claims["iss"],
            subject=claims["sub"],
            login_name=_first_text(claims, "preferred_username", "email", "upn", "name"),
            full_name=_first_text(claims, "name", "preferred_username"),
            email=_first_text(claims, "email"),
            groups=groups,
            has_too_many_groups=groups is None and bool(is_elsewhere),
        )

    @property
    def is_complete(self) -> bool:
        return self.has_too_many_groups or (self.groups is not None and bool(self.login_name))


def _find(claims: Any, path: str) -> Any:
    """A dot leads into an object, or is part of a name such as https://example.com/groups."""
    if not isinstance(claims, Mapping):
        return None
    if path in claims:
        return claims[path]
    inner = (_find(claims[key], path.removeprefix(f"{key}.")) for key in claims if path.startswith(f"{key}."))
    return next((found for found in inner if found is not None), None)


def _texts(value: Any) -> list[str] | None:
    if isinstance(value, list):
        return [item for item in value if isinstance(item, str)]
    return [value] if isinstance(value, str) else None


def _first_text(claims: Mapping[str, Any], *names: str) -> str:
    texts = ("".join(filter(is_ordinary, claims[name])) for name in names if isinstance(claims.get(name), str))
    return next(filter(None, map(str.strip, texts)), "")
