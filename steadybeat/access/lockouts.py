"""Who is locked out after wrong passwords. django-axes keeps the count; a host project need not install it."""

import logging
import secrets
from collections.abc import Collection
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.models import Sum
from django.http import HttpRequest
from django.utils import timezone

logger = logging.getLogger(__name__)

NAME_LIMIT = 255
"""The longest name that django-axes can store."""


class LockedOutError(Exception):
    """The client has sent too many wrong passwords."""


def is_enabled() -> bool:
    """Whether the project counts wrong passwords in django-axes's table."""
    if not (apps.is_installed("axes") and getattr(settings, "AXES_ENABLED", True)):
        return False
    from axes.handlers.database import AxesDatabaseHandler
    from axes.handlers.proxy import AxesProxyHandler

    return isinstance(AxesProxyHandler.get_implementation(), AxesDatabaseHandler)


def address_of(request: HttpRequest) -> str | None:
    from axes.helpers import get_client_ip_address

    address: str | None = get_client_ip_address(request)
    return address


def check(request: HttpRequest, name: str) -> None:
    """Raises LockedOutError if this client may try no more passwords for this name."""
    from axes.handlers.proxy import AxesProxyHandler

    if not AxesProxyHandler.is_allowed(request, {"username": name}):
        raise LockedOutError


def count_wrong_password(request: HttpRequest, name: str, *, fingerprint: str = "") -> None:
    """Counts along with the login form's, and then does as `check`. The same fingerprint counts only once.

    django-axes's own way would count every repeat, and store the request's fields, passwords among them.
    """
    _attempts().filter(attempt_time__lt=timezone.now() - settings.AXES_COOLOFF_TIME).delete()
    address = address_of(request)
    # These three columns are unique together, so parallel requests and other processes add no second row.
    _, is_new = _attempts().get_or_create(
        {"failures_since_start": 1}, username=name, ip_address=address, user_agent=fingerprint or secrets.token_hex()
    )
    if is_new:
        logger.warning("A wrong password came from %s.", address)
    check(request, name)


def locked_among(names: Collection[str]) -> set[str]:
    """The names that are refused from at least one address."""
    # A host's limit or cool-off may be a function of the request, which is not at hand.
    if not (is_enabled() and isinstance(settings.AXES_FAILURE_LIMIT, int)):
        return set()
    if callable(settings.AXES_COOLOFF_TIME) or isinstance(settings.AXES_COOLOFF_TIME, str):
        return set()
    from axes.helpers import get_cool_off

    attempts = _attempts().filter(username__in=names)
    if cool_off := get_cool_off():
        attempts = attempts.filter(attempt_time__gte=timezone.now() - cool_off)
    totals = attempts.order_by().values("username", "ip_address").annotate(failures=Sum("failures_since_start"))
    as_compared = str.casefold if connections[attempts.db].vendor == "mysql" else str
    locked = {as_compared(row["username"]) for row in totals.filter(failures__gte=settings.AXES_FAILURE_LIMIT)}
    return {name for name in names if as_compared(name) in locked}


def clear(name: str) -> None:
    """Forgets the wrong passwords for this name, from every address."""
    if is_enabled():
        _attempts().filter(username=name).delete()


def _attempts() -> Any:
    from axes.models import AccessAttempt

    return AccessAttempt.objects.using(router.db_for_write(AccessAttempt))
