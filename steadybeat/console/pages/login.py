"""Logging in and out, for a project that has no login page of its own."""

from collections.abc import Iterable
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from steadybeat.console.ui.guards import host_login_url, next_url, public_page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.rendering import render


@public_page("GET", "POST")
@sensitive_post_parameters()
def login(request: HttpRequest) -> HttpResponse:
    if url := host_login_url(request):
        # The host's login may require a second factor, which this form must not bypass.
        return redirect_to_login(next_url(request), url)
    if request.method != "POST":
        return login_page(request)
    form = AuthenticationForm(request, request.POST)
    if not form.is_valid():
        return login_page(request, errors=[_("The name or the password is wrong.")], status=400)
    auth.login(request, form.get_user())
    import_module(settings.SESSION_ENGINE).SessionStore.clear_expired()
    return HttpResponseRedirect(next_url(request))


@public_page("POST")
def logout(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect(request, "logged-out" if host_login_url(request) else "login")


@public_page("GET")
def logged_out(request: HttpRequest) -> HttpResponse:
    """Shown in place of the host's login page, whose single sign-on would log the user straight back in."""
    return render(request, "problem", {"title": _("You are logged out")})


def login_page(request: HttpRequest, *, errors: Iterable[str] = (), status: int = 200) -> HttpResponse:
    context = {
        "errors": errors,
        "username": request.POST.get("username", ""),
        "next": next_url(request),
        "has_accounts": auth.get_user_model()._default_manager.exists(),
    }
    return render(request, "login", context, status=status)
