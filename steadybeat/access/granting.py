"""What the changes to users and to groups share: the transaction, storing roles, and keeping an admin."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.contrib.auth.models import Permission
from django.core.exceptions import ValidationError
from django.db.transaction import atomic

from steadybeat.access import directory
from steadybeat.access.roles import USER_ROLES, Role, Roles, codenames_for, parse_codename, roles_of
from steadybeat.access.teams import role_permissions
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.transaction import Transaction, transaction

_MARKER = "access"
_USERS_CHECKED = 20


class LastAdminError(RefusedError):
    """The change would leave no active global admin."""

    def __init__(self) -> None:
        super().__init__("that would remove the last admin; make someone else an admin first")


class _UndoError(Exception):
    pass


@contextmanager
def changing() -> Iterator[Transaction]:
    """Changes take turns, so that two admins who remove each other cannot both succeed."""
    try:
        with transaction() as txn, atomic(directory.users().db):
            txn.lock_marker(_MARKER)
            yield txn
    except ValidationError as error:
        raise RefusedError(" ".join(error.messages)) from None


@contextmanager
def rehearsing() -> Iterator[None]:
    """Undoes the changes made in it, so that only their refusals remain."""
    with suppress(_UndoError), changing():
        yield
        raise _UndoError


@contextmanager
def keeping_an_admin(*, force: bool) -> Iterator[None]:
    """Use it inside `changing`, which undoes the refused change."""
    must_keep = not force and directory.has_admin()
    yield
    if must_keep and not directory.has_admin():
        raise LastAdminError


def role_detail(role: Role | None, team: str | None) -> dict[str, str]:
    """For the audit trail. The team is only a detail: in the record's own column, the team's members would see it."""
    return {"role": role.word if role else "none"} | ({} if team is None else {"team": team})


def stored_roles(holder: Any) -> Roles:
    """`holder` is `user.user_permissions` or `group.permissions`."""
    return Roles.from_codenames(permission.codename for permission in _held(holder))


def store_roles(holder: Any, roles: Roles) -> None:
    """Leaves the holder's other permissions alone."""
    wanted = {*roles.teams.items(), *([("", roles.everywhere)] if roles.everywhere else [])}
    if any(role not in USER_ROLES for _, role in wanted):
        raise RefusedError("only a token can have the role metrics")
    held = {permission: parse_codename(permission.codename) for permission in _held(holder)}
    holder.remove(*(permission for permission, grant in held.items() if grant not in wanted))
    holder.add(*(_permission(role, team) for team, role in sorted(wanted) if (team, role) not in held.values()))


def store_role(holder: Any, role: Role | None, team: str | None) -> bool:
    """Leaves the holder's other roles alone. Returns whether this one was different."""
    before = stored_roles(holder)
    store_roles(holder, before.replacing(team, role))
    return before.held(team) != role


def check_effective(holders: Any, role: Role | None, team: str | None) -> None:
    """Refuses a role that was just stored for a queryset of users, if the project's backends give it to none of them.

    The users are loaded anew, because backends cache permissions on them.
    """
    active = [user for user in holders[:_USERS_CHECKED] if user.is_active] if role else []
    if role and active and all((roles_of(user).held(team) or 0) < role for user in active):
        name = role.permission if team is None else f"{role.permission}:{team}"
        raise RefusedError(
            "this project's authentication backends ignore the permissions that are stored with a user or a group; "
            f'have one of them grant "{name}", or add ModelBackend to AUTHENTICATION_BACKENDS'
        )


def _held(holder: Any) -> list[Permission]:
    return list(holder.using(role_permissions().db).filter(pk__in=role_permissions().values("pk")))


def _permission(role: Role, team: str) -> Permission:
    """A team's permission is made when it is first needed."""
    everywhere = role_permissions().get(codename=role.word)
    if not team:
        return everywhere
    usual, distinct = codenames_for(role, team)
    alike = {each.codename: each for each in role_permissions().filter(codename__in=[usual, distinct])}
    if found := alike.get(usual) or alike.get(distinct):
        return found
    return role_permissions().create(
        content_type_id=everywhere.content_type_id,
        codename=distinct if alike else usual,
        name=f"{role.word.capitalize()} in the team {team}",
    )
