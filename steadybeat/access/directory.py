"""Finding and listing users."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser, PermissionsMixin
from django.db import router
from django.db.models import Q, QuerySet

from steadybeat.access import lockouts
from steadybeat.access.permissions import Permissions, Stored, stored_for
from steadybeat.access.roles import Role, Roles, roles_of
from steadybeat.access.teams import role_permissions
from steadybeat.config import sso
from steadybeat.config.mode import is_standalone
from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import NotFoundError

_BATCH = 500


@dataclass(frozen=True)
class Account:
    name: str
    roles: Roles
    """Those that count, whatever gives them."""
    own_roles: Roles
    """Those that are stored with the user, which are the ones that `accounts.set_role` changes."""
    groups: list[str]
    is_active: bool
    is_superuser: bool
    is_locked: bool
    """Whether logins from at least one address are refused, after too many wrong passwords."""
    uses_sso: bool
    last_login: datetime | None


def users() -> Any:
    """All of the project's, read from the primary."""
    model: Any = get_user_model()
    return model._default_manager.using(router.db_for_write(model)).order_by(model.USERNAME_FIELD)


def find_user(name: str) -> Any:
    model = users().model
    return users().filter(**{model.USERNAME_FIELD: storable_text(model.normalize_username(name))}).first()


def get_user(name: str) -> Any:
    if user := find_user(name):
        return user
    raise NotFoundError(f'no user named "{name}"')


def listed(search: str = "") -> Any:
    """Steadybeat's users, by name: all in the standalone app, and in a host project those who have a role."""
    found = users()
    if search:
        found = found.filter(**{f"{found.model.USERNAME_FIELD}__icontains": storable_text(search)})
    if is_standalone():
        return found
    # A host may have millions of users, so filter in SQL, unless its grants are in tables that we do not know.
    if issubclass(found.model, PermissionsMixin) and not Permissions(AnonymousUser(), Stored()).are_actions_on_models:
        return _holding(found, role_permissions())
    return found.filter(pk__in=[user.pk for user, roles, _ in _with_roles(found) if roles])


def describe(found: Iterable[Any]) -> list[Account]:
    """Takes three queries for each 500 users, and whatever a host's own backends need."""
    accounts: list[Account] = []
    for batch in _batches(found):
        groups = _group_names(batch)
        locked = lockouts.locked_among([str(user.get_username()) for user in batch])
        accounts += [
            Account(
                name=(name := str(user.get_username())),
                roles=roles,
                own_roles=Roles.from_codenames(stored.own),
                groups=sorted(groups[user.pk]),
                is_active=user.is_active,
                is_superuser=getattr(user, "is_superuser", False),
                is_locked=name in locked,
                uses_sso=sso.is_sso_user(name),
                last_login=getattr(user, "last_login", None),
            )
            for user, roles, stored in _with_roles(batch)
        ]
    return accounts


def get_account(name: str) -> Account:
    return describe([get_user(name)])[0]


def has_admin(*, besides: str | None = None) -> bool:
    """Whether any global admin is active and has a way to log in. `besides` names a user who does not count."""

    def any_among(found: Any) -> bool:
        admins = (user for user, roles, _ in _with_roles(found.iterator()) if roles.everywhere is Role.ADMIN)
        return any(_can_log_in(user) for user in admins if user.get_username() != besides)

    admin = role_permissions().filter(codename=Role.ADMIN.word)
    # Nearly always, the first query has the answer.
    return (issubclass(users().model, PermissionsMixin) and any_among(_holding(users(), admin))) or any_among(listed())


def _can_log_in(user: Any) -> bool:
    return sso.is_enabled() if sso.is_sso_user(str(user.get_username())) else sso.allows_passwords()


def _holding(found: Any, permissions: QuerySet[Any]) -> Any:
    own, of_groups = (
        users().filter(**{f"{path}__in": permissions}).values("pk")
        for path in ("user_permissions", "groups__permissions")
    )
    found = found.filter(Q(is_superuser=True) | Q(pk__in=own) | Q(pk__in=of_groups))
    return found.filter(is_active=True) if any(f.name == "is_active" for f in found.model._meta.fields) else found


def _with_roles(found: Iterable[Any]) -> Iterator[tuple[Any, Roles, Stored]]:
    for batch in _batches(found):
        stored = stored_for(batch)
        yield from ((user, roles_of(user, stored[user.pk]), stored[user.pk]) for user in batch)


def _group_names(batch: list[Any]) -> defaultdict[Any, list[str]]:
    names: defaultdict[Any, list[str]] = defaultdict(list)
    if hasattr(users().model, "groups"):
        members = users().filter(pk__in=[user.pk for user in batch], groups__isnull=False)
        for key, name in members.values_list("pk", "groups__name"):
            names[key].append(name)
    return names


def _batches(found: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(found)
    while batch := list(islice(rest, _BATCH)):
        yield batch
