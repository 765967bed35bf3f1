"""Serves htmx, the one script that is not among the static files."""

from functools import cache
from importlib.resources import files

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe


@login_not_required
@require_safe
@cache_control(public=True, max_age=3600)
def htmx(request: HttpRequest) -> HttpResponse:
    """Served from the django-htmx package, whose static files Django finds only if it is an installed app."""
    return HttpResponse(_script(), content_type="text/javascript; charset=utf-8")


@cache
def _script() -> bytes:
    # Releases that also ship a beta of htmx 4 have the version in the name.
    candidates = (files("django_htmx") / "static/django_htmx" / name for name in ("htmx-2.min.js", "htmx.min.js"))
    return next(file for file in candidates if file.is_file()).read_bytes()
