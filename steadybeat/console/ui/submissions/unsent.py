"""Answers to a form that cannot be acted on for now. They hand its fields back, so nothing typed is stored or lost.

The script asks before it sends a form, so these are for what happens between its question and the form's arrival.
"""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from steadybeat.console.ui.rendering import render

KEY_FIELD = "steadybeat_submission"
"""Added by forms.js. It is the same for each try at sending a form."""
TOKEN_FIELD = "csrfmiddlewaretoken"
_PASSWORD_FIELDS = {"password", "old_password", "new_password1", "new_password2"}


def session_ended(request: HttpRequest) -> HttpResponse:
    advice = _("This was not done. Log in again in a new tab, then send it again from here.")
    return _page(request, 403, _("Your session has ended"), advice, needs_login=True)


def database_down(request: HttpRequest, *, has_begun: bool) -> HttpResponse:
    """With `has_begun`, a commit may have gone through before the connection broke."""
    if request.method != "POST":
        advice = _("Nothing can be shown or changed. This page loads by itself once the database is back.")
    elif has_begun:
        advice = _("This may not have been done. Once the database is back, check in another tab, or send it again.")
    else:
        advice = _("This was not done. Send it again once the database is back.")
    response = _page(request, 503, _("The database does not answer"), advice)
    response["X-Database-Down"] = "midway" if has_begun else "before"
    return response


def still_under_way(request: HttpRequest) -> HttpResponse:
    advice = _("This form was sent before, and has no answer yet. Send it again in a minute to see how it went.")
    return _page(request, 503, _("Still under way"), advice)


def _page(request: HttpRequest, status: int, title: str, advice: str, *, needs_login: bool = False) -> HttpResponse:
    fields = [(name, value) for name, values in request.POST.lists() for value in values if name != TOKEN_FIELD]
    context = {
        "title": title,
        "advice": advice,
        "needs_login": needs_login,
        "fields": None if _PASSWORD_FIELDS & set(request.POST) else fields,
    }
    return render(request, "unsent", context, status=status)
