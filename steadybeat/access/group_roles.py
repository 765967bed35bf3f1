"""The roles of Django groups, which count for each of their members."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from django.contrib.auth.models import Group
from django.db.models import Count, QuerySet

from steadybeat.access import directory, granting, groups
from steadybeat.access.roles import Role, Roles
from steadybeat.access.teams import parse_team, role_permissions
from steadybeat.executors.text import storable_text, suggestion
from steadybeat.ledger.errors import NotFoundError, RefusedError


class GroupSummary(NamedTuple):
    name: str
    roles: Roles
    member_count: int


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


def set_role(name: str, role: Role | None, *, actor: str, team: str | None = None, force: bool = False) -> bool:
    """A `team` of None means everywhere. Creates the group if need be, and returns whether it did."""
    team = team if team is None else parse_team(team)
    if not _users_have_groups():
        raise RefusedError("this project's users have no groups")
    with granting.changing() as txn, granting.keeping_an_admin(force=force or team is not None):
        group, is_new = groups.get_or_create(name)
        if is_new and role is None:
            others = listed().exclude(pk=group.pk).values_list("name", flat=True)
            raise NotFoundError(f'no group named "{name}"' + suggestion(name, others))
        granting.store_roles(group.permissions, granting.stored_roles(group.permissions).replacing(team, role))
        granting.check_effective(directory.users().filter(groups=group), role, team)
        txn.audit(actor, "group role set", None, group=name, **granting.role_detail(role, team))
    return is_new


def _users_have_groups() -> bool:
    return hasattr(directory.users().model, "groups")
