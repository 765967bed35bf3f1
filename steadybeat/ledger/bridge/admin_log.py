"""Tells who is editing a row in the Django admin, which logs each edit before it commits it."""

from typing import Any

from asgiref.local import Local
from django.apps import apps
from django.core.signals import request_finished, request_started
from django.db.models.signals import post_save

_request = Local()


def install() -> None:
    if apps.is_installed("django.contrib.admin"):
        request_started.connect(_begin)
        request_finished.connect(_end)
        post_save.connect(_note_entry, "admin.LogEntry")


def actor() -> str | None:
    """The user whose edit the admin has logged in the current request."""
    entries = getattr(_request, "entries", None)
    return f"django-admin:{entries[-1].user.get_username()}" if entries else None


def _begin(**_: Any) -> None:
    _request.entries = []


def _end(**_: Any) -> None:
    _request.entries = None


def _note_entry(instance: Any, **_: Any) -> None:
    if getattr(_request, "entries", None) is not None:  # Outside a request, nothing would ever forget it.
        _request.entries = [instance]
