"""The page on which users change their own password."""

from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.access import accounts
from steadybeat.console.ui import notices
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.rendering import render


@page(methods=("GET", "POST"))
def change(request: PageRequest) -> HttpResponse:
    form = PasswordChangeForm(request.user, request.POST if request.method == "POST" else None)
    if not form.is_valid():
        return render(request, "password", {"form": form}, status=400 if form.is_bound else 200)
    accounts.set_password(
        request.user.get_username(), form.cleaned_data["new_password1"], actor=request.principal.actor
    )
    request.user.refresh_from_db()
    update_session_auth_hash(request, request.user)
    notices.add(request, _("Your password is changed, and your other sessions are logged out."))
    return redirect(request, "overview")
