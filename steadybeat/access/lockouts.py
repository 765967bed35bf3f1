"""Who is locked out after wrong passwords. django-axes keeps the count; a host project need not install it."""

from collections.abc import Collection

from django.apps import apps
from django.conf import settings
from django.db import router
from django.db.models import Sum
from django.utils import timezone


def is_enabled() -> bool:
    return apps.is_installed("axes") and settings.AXES_ENABLED


def locked_among(names: Collection[str]) -> set[str]:
    """The names that are refused from at least one address."""
    if not (is_enabled() and isinstance(settings.AXES_FAILURE_LIMIT, int)):
        return set()
    from axes.helpers import get_cool_off
    from axes.models import AccessAttempt

    attempts = AccessAttempt.objects.using(router.db_for_write(AccessAttempt)).filter(username__in=names)
    if cool_off := get_cool_off():
        attempts = attempts.filter(attempt_time__gte=timezone.now() - cool_off)
    totals = attempts.order_by().values("username", "ip_address").annotate(failures=Sum("failures_since_start"))
    return {row["username"] for row in totals.filter(failures__gte=settings.AXES_FAILURE_LIMIT)}


def clear(name: str) -> None:
    """Forgets the wrong passwords for this name, from every address."""
    if is_enabled():
        from axes.utils import reset

        reset(username=name)
