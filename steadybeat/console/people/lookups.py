"""The users and groups that an admin may look at. In a host project, those are the ones with a role."""

from typing import Any

from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from steadybeat.access import directory, group_roles, teams, tokens
from steadybeat.access.directory import Account
from steadybeat.access.group_roles import GroupSummary
from steadybeat.config.mode import is_standalone
from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import NotFoundError


def users(search: str = "", group: str = "") -> Any:
    found = directory.listed(search)
    if not group:
        return found
    return found.filter(groups__name=group) if hasattr(found.model, "groups") else found.none()


def user_order() -> str:
    return str(directory.users().model.USERNAME_FIELD)


def is_listed(account: Account) -> bool:
    return is_standalone() or bool(account.roles)


def account_named(name: str) -> Account:
    if account := _listed_account(directory.find_user(name)):
        return account
    raise NotFoundError(_('no user named "%s" is listed here') % name)


def account_by_id(user_id: str) -> Account:
    try:
        user = directory.users().filter(pk=storable_text(user_id)).first()
    except (ValidationError, ValueError):
        user = None
    if account := _listed_account(user):
        return account
    raise NotFoundError(_("no such user is listed here"))


def groups(search: str = "") -> QuerySet[Group]:
    found = group_roles.listed(search)
    return found if is_standalone() else found.filter(pk__in=teams.role_permissions().values("group"))


def find_group(name: str) -> Group | None:
    """MySQL ignores case and accents in the name, but approvals do not."""
    return next((group for group in groups().filter(name=storable_text(name)) if group.name == name), None)


def group_named(name: str) -> GroupSummary:
    if group := find_group(name):
        return group_roles.describe([group])[0]
    raise NotFoundError(_('no group named "%s" is listed here') % name)


def group_by_id(group_id: int) -> GroupSummary:
    if found := group_roles.describe(groups().filter(pk=group_id)):
        return found[0]
    raise NotFoundError(_("no such group is listed here"))


def tokens_made_by(actor: str) -> list[str]:
    """They outlast their maker, so whoever removes the maker is shown them."""
    return list(tokens.listed().filter(created_by=actor).values_list("name", flat=True))


def _listed_account(user: Any) -> Account | None:
    return next(filter(is_listed, directory.describe([user] if user else [])), None)
