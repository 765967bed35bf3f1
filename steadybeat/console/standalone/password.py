"""The page on which users change their own password."""

from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from steadybeat.access import accounts, lockouts
from steadybeat.config import sso
from steadybeat.console.standalone import throttling
from steadybeat.console.ui import notices
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.rendering import problem_page, render


@page(methods=("GET", "POST"), scoped=True)
@sensitive_post_parameters()
def change(request: PageRequest) -> HttpResponse:
    name = request.user.get_username()
    if sso.is_sso_user(name):
        advice = _("You log in with single sign-on. Change your password at your identity provider.")
        status = 403 if request.method == "POST" else 200
        return render(request, "problem", {"title": _("You have no password here"), "advice": advice}, status=status)
    form = PasswordChangeForm(request.user, request.POST if request.method == "POST" else None)
    try:
        if form.is_bound:
            lockouts.check(request, name)
        if form.has_error("old_password", "password_incorrect"):
            lockouts.count_wrong_password(request, name)
    except lockouts.LockedOutError:
        return throttling.refusal(lambda error: problem_page(request, 429, _("Your password is not changed"), error))
    if not form.is_valid():
        return render(request, "password", {"form": form}, status=400 if form.is_bound else 200)
    accounts.set_password(name, form.cleaned_data["new_password1"], actor=request.principal.actor)
    request.user.refresh_from_db()
    update_session_auth_hash(request, request.user)
    notices.add(request, _("Your password is changed, and your other sessions are logged out."))
    return redirect(request, "overview")
