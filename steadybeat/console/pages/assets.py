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
    """Straight from django-htmx, whose static files a project finds only if it installs that app."""
    return HttpResponse(_script(), content_type="text/javascript; charset=utf-8")


@cache
def _script() -> bytes:
    return (files("django_htmx") / "static/django_htmx/htmx-4.min.js").read_bytes()
