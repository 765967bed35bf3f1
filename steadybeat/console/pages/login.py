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

from steadybeat.console.ui.guards import host_login_url, open_page, way_back
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.rendering import render


@open_page("GET", "POST")
@sensitive_post_parameters()
def login(request: HttpRequest) -> HttpResponse:
    if url := host_login_url(request):
        # It may ask for a second factor, which this form must not be a way around.
        return redirect_to_login(way_back(request), url)
    if request.method != "POST":
        return login_page(request)
    form = AuthenticationForm(request, request.POST)
    if not form.is_valid():
        return login_page(request, errors=[_("The name or the password is wrong.")], status=400)
    auth.login(request, form.get_user())
    import_module(settings.SESSION_ENGINE).SessionStore.clear_expired()
    return HttpResponseRedirect(way_back(request))


@open_page("POST")
def logout(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect(request, "logged-out" if host_login_url(request) else "login")


@open_page("GET")
def logged_out(request: HttpRequest) -> HttpResponse:
    """A project's single sign-on would log the visitor straight back in."""
    return render(request, "problem", {"title": _("You are logged out")})


def login_page(request: HttpRequest, *, errors: Iterable[str] = (), status: int = 200) -> HttpResponse:
    context = {
        "errors": errors,
        "username": request.POST.get("username", ""),
        "next": way_back(request),
        "has_accounts": auth.get_user_model()._default_manager.exists(),
    }
    return render(request, "login", context, status=status)
