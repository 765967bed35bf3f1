"""The decorators of all pages. They check the method, CSRF, the login and the role, and render errors."""

import inspect
import logging
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import wraps
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, get_script_prefix, is_valid_path
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.http import require_http_methods

from steadybeat.access import authentication
from steadybeat.access.principal import AuthenticatedRequest, set_principal
from steadybeat.access.roles import Role
from steadybeat.console.authorization import Subject, authorize
from steadybeat.console.executors import load_executors
from steadybeat.console.transactions import outside_transactions
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.links import url_of
from steadybeat.console.ui.rendering import problem_page, render, viewer_zone
from steadybeat.console.ui.submissions import repeats, unsent
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotAllowedError, NotFoundError

logger = logging.getLogger(__name__)

View = Callable[..., HttpResponse]
_ID_OF = {"job": "pk", "run": "run_id", "incident": "incident_id"}


class PageRequest(AuthenticatedRequest):
    """For type annotations: a request as `page` passes it to a view."""

    user: Any
    now: datetime
    zone: ZoneInfo
    has_begun: bool
    """Whether the view was called, and so may have changed something."""


def public_page(*methods: str) -> Callable[[View], View]:
    """A view that needs no login. Of a host project's middleware, it relies only on the session middleware."""

    def decorate(view: View) -> View:
        @wraps(view)
        def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponse:
            try:
                if not hasattr(request, "user"):
                    request.user = auth.get_user(request)
                return view(request, **arguments)
            except NotFoundError as error:
                return problem_page(request, 404, _("Not found"), wording.sentence(error))
            except NotAllowedError as error:
                return problem_page(request, 403, _("Not allowed"), wording.sentence(error))
            except database.OUTAGES as error:
                logger.warning("The console cannot reach the database: %s", database.describe(error))
                set_principal(request, None)  # Leaves out the sidebar, which needs the database too.
                return unsent.database_down(request, has_begun=vars(request).get("has_begun", False))

        allowed = [*methods, "HEAD"] if "GET" in methods else list(methods)
        return outside_transactions(login_not_required(require_http_methods(allowed)(csrf_protect(wrapper))))

    return decorate


def page(
    needed: Role = Role.VIEWER, *, methods: Sequence[str] = ("GET",), scoped: bool = False
) -> Callable[[View], View]:
    """See `authorize` for where the role is needed, and for `scoped`.

    A view with a parameter `job`, `run` or `incident` gets that row in place of the id in the address.
    """

    def decorate(view: View) -> View:
        rows = {name: key for name, key in _ID_OF.items() if name in inspect.signature(view).parameters}

        def call_view(request: PageRequest, arguments: dict[str, Any]) -> HttpResponse:
            subject = Subject(request.principal.scope, arguments)
            request.role = authorize(request.principal, needed, subject, is_scoped=scoped)
            load_executors()
            others = {key: value for key, value in arguments.items() if key not in rows.values()}
            named = {name: getattr(subject, name) for name in rows}
            request.has_begun = True
            return view(request, **others, **named)

        @public_page(*methods)
        @wraps(view)
        def wrapper(request: PageRequest, **arguments: Any) -> HttpResponse:
            if not (principal := authentication.by_session(request)):
                return _login_redirect(request)
            if principal.highest_role is None:
                advice = _("Your account has no role in Steadybeat. Ask an administrator for one.")
                return render(
                    request, "problem", {"title": _("No access"), "advice": advice, "no_role": True}, status=403
                )
            request.now = database.now()
            request.zone = viewer_zone(request)
            # Before the address is looked up: the first of two submissions may have deleted what it names.
            return repeats.act_once(request, lambda: call_view(request, arguments))

        return wrapper

    return decorate


def action(needed: Role = Role.OPERATOR, *, scoped: bool = False) -> Callable[[View], View]:
    return page(needed, methods=("POST",), scoped=scoped)


def host_login_url(request: HttpRequest) -> str | None:
    """The project's own login page, if it has one. Django's default LOGIN_URL usually has no view."""
    try:
        url = resolve_url(settings.LOGIN_URL)
    except NoReverseMatch:
        return None
    parts = urlsplit(url)
    if parts.netloc:
        return url
    is_routed = is_valid_path("/" + parts.path.removeprefix(get_script_prefix()))
    return url if is_routed and parts.path != url_of(request, "login") else None


def next_url(request: HttpRequest, default: str = "") -> str:
    """The request's `next` parameter if that is a path on this site, or else the default."""
    wanted = request.POST.get("next") or request.GET.get("next", "")
    is_local = wanted.startswith("/") and wanted.isprintable() and url_has_allowed_host_and_scheme(wanted, None)
    return wanted if is_local else default or url_of(request, "overview")


def _login_redirect(request: HttpRequest) -> HttpResponse:
    if "HX-Request" in request.headers:
        # Have htmx reload the whole page, so that the login returns to the page and not to a fragment.
        return HttpResponse(status=401, headers={"HX-Refresh": "true"})
    if unsent.KEY_FIELD in request.POST:
        return unsent.session_ended(request)
    if request.method == "POST":  # A login keeps what the session holds, so the page after it says this.
        notices.add(request, _("Your session had ended, so your last action was not done."), tone="bad")
    back = request.get_full_path() if request.method != "POST" else next_url(request)
    url = host_login_url(request) or url_of(request, "login")
    return redirect_to_login(request.build_absolute_uri(back) if urlsplit(url).netloc else back, url)
