"""Exempts views from a host project's ATOMIC_REQUESTS."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.conf import settings
from django.db.transaction import non_atomic_requests

View = TypeVar("View", bound=Callable[..., Any])


def outside_transactions(view: View) -> View:
    """The ledger's transactions must stay short, and a health check must not need a connection."""
    for alias in settings.DATABASES:
        view = non_atomic_requests(alias)(view)
    return view
