"""Error pages for what happens outside the console's own views."""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from steadybeat.access.principal import set_principal
from steadybeat.console.ui.expired_forms import is_outdated_token
from steadybeat.console.ui.rendering import problem_page


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem_page(request, 400, _("Bad request"), _("The request is malformed or too large."))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem_page(request, 404, _("Not found"), _("There is no page at this address."))


def server_error(request: HttpRequest) -> HttpResponse:
    set_principal(request, None)  # Leaves out the sidebar, whose queries may be what failed.
    return problem_page(request, 500, _("Something went wrong"), _("The console's log has the details."))


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    if is_outdated_token(reason):
        advice = _("Nothing was changed: the page is from before your latest login. Go back, reload it and try again.")
        return problem_page(request, 403, _("The form has expired"), advice)
    advice = _(
        "Nothing was changed. Go back, reload the page and try again. If this keeps happening, "
        "check that STEADYBEAT_CONSOLE_URL is the address in your browser."
    )
    return problem_page(request, 403, _("The form has expired"), advice)
