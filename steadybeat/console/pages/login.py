"""Logging in and out, for a project that has no login page of its own."""

import re
from collections.abc import Iterable
from importlib import import_module
from urllib.parse import unquote, urlencode

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import get_token
from django.urls import reverse
from django.utils.encoding import iri_to_uri
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from steadybeat.config import sso, text_option, web
from steadybeat.console.ui.expired_forms import if_expired
from steadybeat.console.ui.guards import host_login_url, next_url, page, public_page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.rendering import render, with_security_headers

RETURNING_COOKIE = "steadybeat_sso"
"""Marks a browser whose last login was through the provider, until its user logs out."""


@public_page("POST")
@sensitive_post_parameters()
def _expired_login(request: HttpRequest) -> HttpResponse:
    """Another tab was first. The password is not looked at, since the form may be forged."""
    is_done = request.user.is_authenticated and request.user.get_username() == request.POST.get("username", "").strip()
    if is_done or host_login_url(request):
        return _to_destination(request)
    return login_page(request, errors=[_("This form had expired. Please log in again.")], status=400)


@public_page("POST")
def _expired_logout(request: HttpRequest) -> HttpResponse:
    if not request.user.is_authenticated:
        return _after_logout(request)
    advice = _("That page was from before your latest login.")
    context = {"title": _("You are still logged in"), "advice": advice, "no_role": True}  # Offers a logout button.
    return render(request, "problem", context, status=403)


@if_expired(_expired_login)
@public_page("GET", "POST")
@sensitive_post_parameters()
def login(request: HttpRequest) -> HttpResponse:
    if url := host_login_url(request):
        # The host's login may require a second factor, which this form must not bypass.
        return redirect_to_login(next_url(request), url)
    if request.method != "POST":
        return _resume(request) or login_page(request)
    if not sso.allows_passwords():
        return login_page(request, errors=[_("Passwords are switched off. Use single sign-on.")], status=403)
    form = AuthenticationForm(request, request.POST)
    if not form.is_valid():
        return login_page(request, errors=[_("The name or the password is wrong.")], status=400)
    auth.login(request, form.get_user())
    import_module(settings.SESSION_ENGINE).SessionStore.clear_expired()
    return _no_longer_returning(request, _to_destination(request))


@if_expired(_expired_logout, or_cookie_is_gone=True)
@public_page("POST")
def logout(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return _after_logout(request)


@public_page("GET")
def logged_out(request: HttpRequest) -> HttpResponse:
    """Shown in place of the host's login page, whose single sign-on would log the user straight back in."""
    return render(request, "problem", {"title": _("You are logged out")})


@page(scoped=True)
def session(request: HttpRequest) -> HttpResponse:
    """The script asks here before it sends a form. An answer shows that the session and the database are there."""
    return with_security_headers(HttpResponse(headers={"X-CSRFToken": get_token(request)}))


def login_page(
    request: HttpRequest, *, errors: Iterable[str] = (), status: int = 200, wanted: str = ""
) -> HttpResponse:
    wanted = wanted or destination(request)
    context = {
        "errors": errors,
        "username": request.POST.get("username", ""),
        "next": wanted,
        "sso_url": _sso_url(wanted) if sso.is_enabled() else "",
        "allows_passwords": sso.allows_passwords(),
        "has_accounts": auth.get_user_model()._default_manager.exists(),
    }
    return render(request, "login", context, status=status)


def destination(request: HttpRequest) -> str:
    """Where to go after the login: a path on this site or, with single sign-on, an address under Flower's."""
    wanted = request.POST.get("next") or request.GET.get("next", "")
    flower = text_option("FLOWER_URL").rstrip("/")
    is_under_flower = wanted == flower or wanted.startswith((f"{flower}/", f"{flower}?"))
    is_plain = wanted.isprintable() and not re.search(r"\\|/\.\.", unquote(wanted.partition("?")[0]))
    is_allowed = is_under_flower and is_plain and sso.is_enabled() and sso.flower_shares_session()
    return wanted if is_allowed else next_url(request)


def is_returning(request: HttpRequest) -> bool:
    return RETURNING_COOKIE in request.COOKIES and sso.is_enabled()


def _resume(request: HttpRequest) -> HttpResponse | None:
    """Takes someone whose session has run out through the provider again. The bare login page always stays."""
    if not ("next" in request.GET and is_returning(request)):
        return None
    wanted = destination(request)
    # With a session, another tab was first.
    return HttpResponseRedirect(wanted) if request.user.is_authenticated else _go_on(request, _sso_url(wanted))


def _to_destination(request: HttpRequest) -> HttpResponse:
    wanted = destination(request)
    return HttpResponseRedirect(wanted) if wanted[0] == "/" else _go_on(request, wanted)


def _after_logout(request: HttpRequest) -> HttpResponse:
    return _no_longer_returning(request, redirect(request, "logged-out" if host_login_url(request) else "login"))


def _go_on(request: HttpRequest, url: str) -> HttpResponse:
    """Not a redirect: after a form, the policy `form-action 'self'` lets no redirect leave the site."""
    response = render(request, "going_on", {"url": url})
    response["Refresh"] = f"0; url={iri_to_uri(url)}"
    return response


def _sso_url(wanted: str) -> str:
    """At the public address, to which the provider returns. Under another host name the cookies would be lost."""
    return f"{web.public_address().origin}{reverse('steadybeat-sso')}?{urlencode({'next': wanted})}"


def _no_longer_returning(request: HttpRequest, response: HttpResponse) -> HttpResponse:
    """Or the next page, or another tab's update, would log the provider's user straight back in."""
    if RETURNING_COOKIE in request.COOKIES:
        response.delete_cookie(RETURNING_COOKIE)
    return response
