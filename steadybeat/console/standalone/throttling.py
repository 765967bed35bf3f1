"""The callbacks with which django-axes throttles logins."""

import ipaddress
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from steadybeat.config import web
from steadybeat.console.pages.login import login_page


def client_address(request: HttpRequest) -> str | None:
    """The address that the outermost trusted proxy saw. A client can forge the earlier X-Forwarded-For entries."""
    peer: str | None = request.META.get("REMOTE_ADDR")
    hops = [*request.headers.get("X-Forwarded-For", "").split(","), peer or ""]
    try:
        return str(ipaddress.ip_address(hops[-1 - web.proxy_count()].strip().partition("%")[0]))
    except (IndexError, ValueError):
        return peer


def locked_out(request: HttpRequest, *_details: object) -> HttpResponse:
    """Releases of django-axes differ in the further arguments that they pass."""
    return refusal(lambda error: login_page(request, errors=[error], status=429))


def refusal(page_with: Callable[[str], HttpResponse]) -> HttpResponse:
    """A page that says how long a locked-out client must wait."""
    wait = settings.AXES_COOLOFF_TIME.seconds
    error = _("Too many failed attempts. Try again in %(minutes)d minutes.") % {"minutes": wait // 60}
    page = page_with(error)
    page["Retry-After"] = wait
    return page
