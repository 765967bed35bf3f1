"""Which of Steadybeat's Django permissions a user has: those that are stored, and what the project's backends say."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django.contrib import auth
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import PermissionsMixin
from django.core.exceptions import PermissionDenied
from django.db import router
from django.db.models import Value

APP = "steadybeat"
_MADE_UP = "nobody"
_MODEL = "_token"
"""Nautobot accepts only names of the form <app>.<action>_<model>, so there our codename becomes the action. None is
"view", an action that Nautobot can be configured to allow for everyone."""
_PERMISSION_METHODS = [name for name in dir(ModelBackend) if name == "has_perm" or name.endswith("_permissions")]


@dataclass
class Stored:
    """The codenames that Django's own tables give a user."""

    own: set[str] = field(default_factory=set)
    of_groups: set[str] = field(default_factory=set)


def stored_for(users: Collection[Any]) -> defaultdict[Any, Stored]:
    """By primary key, in one query. It reads from the primary, so that a change counts at once."""
    found: defaultdict[Any, Stored] = defaultdict(Stored)
    model: Any = auth.get_user_model()
    if not (keys := [user.pk for user in users if isinstance(user, PermissionsMixin)]):
        return found
    rows = model._base_manager.using(router.db_for_write(model)).filter(pk__in=keys).order_by()
    own, of_groups = (
        rows.filter(**{f"{path}__content_type__app_label": APP}).values_list("pk", f"{path}__codename", Value(is_own))
        for path, is_own in (("user_permissions", 1), ("groups__permissions", 0))
    )
    # Without `all`, MySQL would merge codenames that differ only in case.
    for key, codename, is_own in own.union(of_groups, all=True):
        (found[key].own if is_own else found[key].of_groups).add(codename)
    return found


class Permissions:
    """Those of one active user. Django's stock backend is answered from `stored`, and so makes no query."""

    def __init__(self, user: Any, stored: Stored) -> None:
        self._user = user
        self._stored = stored.own | stored.of_groups
        self._backends: list[Any] = auth.get_backends()

    def includes(self, codename: str) -> bool:
        is_stored = codename in self._stored
        try:
            answer = self._ask(codename)
            # With an underscore, a codename happens to have Nautobot's form, and its "no" means nothing.
            if answer is None or (not answer and "_" in codename and self.are_actions_on_models):
                return is_stored or self._is_granted(codename + _MODEL, _MADE_UP + _MODEL)
            return answer and (is_stored or self._is_granted(codename, _MADE_UP))
        except PermissionDenied:
            return False

    def candidates(self) -> set[str]:
        """The codenames that are stored, or that a backend lists. `includes` has the last word on each."""
        suffix = _MODEL if self.are_actions_on_models else ""
        # For a superuser, and from a backend that grants everything, the list would name every team.
        if getattr(self._user, "is_superuser", False) or self._ask_quietly(_MADE_UP + suffix):
            return self._stored
        listing = [each for each in self._backends if hasattr(each, "get_all_permissions") and not _is_stock(each)]
        names = [name.partition(".") for backend in listing for name in backend.get_all_permissions(self._user)]
        return self._stored | {codename.removesuffix(suffix) for app, _, codename in names if app == APP}

    @cached_property
    def are_actions_on_models(self) -> bool:
        """Whether a backend rejects our names, as Nautobot's does. It then keeps its grants in its own tables."""
        return self._ask_quietly(_MADE_UP) is None

    def _is_granted(self, codename: str, made_up: str) -> bool:
        """Ignores a backend that also grants a made-up permission, except for staff and superusers."""
        is_site_admin = getattr(self._user, "is_superuser", False) or getattr(self._user, "is_staff", False)
        return bool(self._ask(codename) and (is_site_admin or not self._ask_quietly(made_up)))

    def _ask_quietly(self, codename: str) -> bool | None:
        try:
            return self._ask(codename)
        except PermissionDenied:
            return False

    def _ask(self, codename: str) -> bool | None:
        """As `user.has_perm`, but None if a backend cannot parse the name, and a veto raises PermissionDenied."""
        user = self._user
        name = f"{APP}.{codename}"
        try:
            if getattr(user.has_perm, "__func__", None) is not PermissionsMixin.has_perm:
                return bool(user.has_perm(name))
            return user.is_superuser or any(
                codename in self._stored if _is_stock(backend) else backend.has_perm(user, name, None)
                for backend in self._backends
                if hasattr(backend, "has_perm")
            )
        except (ValueError, LookupError):
            return None


def _is_stock(backend: Any) -> bool:
    return all(getattr(type(backend), name, None) is getattr(ModelBackend, name) for name in _PERMISSION_METHODS)
