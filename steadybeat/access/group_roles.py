"""The roles of Django groups, which count for each of their members."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from django.contrib.auth.models import Group
from django.db.models import Count, QuerySet

from steadybeat.access import directory, granting, groups
from steadybeat.access.roles import Role, Roles
from steadybeat.access.teams import parse_team, role_permissions
from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import NotFoundError, RefusedError


class GroupSummary(NamedTuple):
    name: str
    roles: Roles
    member_count: int


class RoleSet(NamedTuple):
    is_new_group: bool
    is_changed: bool


def listed(search: str = "") -> QuerySet[Group]:
    """All of the project's groups, by name."""
    return groups.stored().filter(name__icontains=storable_text(search)).order_by("name")


def describe(found: Iterable[Group]) -> list[GroupSummary]:
    names = {group.pk: group.name for group in found}
    codenames = defaultdict(list)
    for key, codename in role_permissions().filter(group__in=names).values_list("group", "codename"):
        codenames[key].append(codename)
    counts = {}
    if _users_have_groups():
        members = directory.users().filter(groups__in=names).order_by()
        counts = dict(members.values_list("groups").annotate(Count("pk")))
    return [GroupSummary(name, Roles.from_codenames(codenames[key]), counts.get(key, 0)) for key, name in names.items()]


def set_role(name: str, role: Role | None, *, actor: str, team: str | None = None, force: bool = False) -> RoleSet:
    """A `team` of None means everywhere. Creates the group if need be."""
    team = team if team is None else parse_team(team)
    if not _users_have_groups():
        raise RefusedError("this project's users have no groups")
    with granting.changing() as txn, granting.keeping_an_admin(force=force or team is not None):
        group, is_new = groups.get_or_create(name)
        if is_new and role is None:
            raise NotFoundError(f'no group named "{name}"' + groups.hint_for(name))
        is_changed = granting.store_role(group.permissions, role, team)
        granting.check_effective(directory.users().filter(groups=group), role, team)
        if is_changed:
            txn.audit(actor, "group role set", None, group=name, **granting.role_detail(role, team))
    return RoleSet(is_new, is_changed)


def _users_have_groups() -> bool:
    return hasattr(directory.users().model, "groups")
