"""What the provider's groups give a user: STEADYBEAT_SSO_GROUPS."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from steadybeat.access import groups
from steadybeat.access.roles import USER_ROLES, Role
from steadybeat.config import ConfigError
from steadybeat.executors.jobs.fields import parse_label
from steadybeat.ledger.errors import RefusedError

_ROLES = {role.word: role for role in USER_ROLES}
_EXAMPLE = '{"platform": "admin", "support-staff": ["viewer", "operator:support", "group:refunds"]}'


@dataclass
class Rights:
    roles: dict[str, Role] = field(default_factory=dict)
    """By team, with "" for the role that holds everywhere."""
    groups: set[str] = field(default_factory=set)
    """Steadybeat's own groups, which answer approvals."""

    def __bool__(self) -> bool:
        return bool(self.roles or self.groups)

    def add(self, entry: str) -> None:
        kind, colon, name = entry.partition(":")
        if kind == "group":
            groups.check_name(name)
            self.groups.add(name)
        elif kind in _ROLES:
            team = parse_label(name) if colon else ""
            self.roles[team] = max(_ROLES[kind], self.roles.get(team, Role.VIEWER))
        else:
            raise ValueError(f"use {', '.join(_ROLES)}, ROLE:TEAM or group:NAME")


def parse(text: str) -> dict[str, list[str]]:
    """The entries for each of the provider's groups. Raises ConfigError."""
    try:
        mapping = json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise ConfigError(f"STEADYBEAT_SSO_GROUPS is not JSON ({error}); write it like {_EXAMPLE}") from None
    if not (mapping and isinstance(mapping, dict)):
        raise ConfigError(f"STEADYBEAT_SSO_GROUPS must map at least one group, like {_EXAMPLE}")
    return {group: _entries(group, given) for group, given in mapping.items()}


def rights_of(held: Iterable[str], mapping: dict[str, list[str]]) -> Rights:
    rights = Rights()
    for group in held:
        for entry in mapping.get(group, ()):
            rights.add(entry)
    return rights


def _entries(group: str, given: Any) -> list[str]:
    where = f'STEADYBEAT_SSO_GROUPS, group "{group}"'
    entries = given if isinstance(given, list) else [given]
    if not (group and entries and all(isinstance(entry, str) for entry in entries)):
        raise ConfigError(f"{where}: give a named group a text or a list of texts, like {_EXAMPLE}")
    for entry in entries:
        try:
            Rights().add(entry)
        except (ValueError, RefusedError) as error:
            raise ConfigError(f'{where}, entry "{entry}": {error}') from None
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ConfigError(f'STEADYBEAT_SSO_GROUPS has the group "{repeated}" twice; give it one list')
    return dict(pairs)
