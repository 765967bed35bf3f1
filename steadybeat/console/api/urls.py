"""Assembles the API and its URL patterns, which the console includes at `api/v1/`."""

import re
from collections.abc import Callable
from contextlib import suppress

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.http.request import RawPostDataException
from django.urls import URLPattern, path, re_path
from django.views.decorators.csrf import csrf_exempt

from steadybeat.console.api import (
    actions,
    changes,
    incidents,
    jobs,
    outside,
    platform,
    reference,
    runs,
    teams,
    upcoming,
)
from steadybeat.console.api.bulk.routes import routes as bulk_routes
from steadybeat.console.api.failures import Api, add_error_handlers, failure
from steadybeat.console.api.holds.routes import routes as hold_routes
from steadybeat.console.api.inputs import BODY_LIMIT, StrictJson, body_length
from steadybeat.console.api.people import groups, tokens, users
from steadybeat.console.api.search import logs
from steadybeat.console.transactions import outside_transactions
from steadybeat.console.ui.links import url_of

View = Callable[..., HttpResponse]

api = Api(
    title="Steadybeat",
    version="1",
    description="Everything that the console can do. A name goes into a path percent-encoded.",
    openapi_url=None,
    parser=StrictJson(),
)
add_error_handlers(api)
# Actions come before jobs, because a job's path accepts any name and would match an action's path too.
api.add_router("", bulk_routes)
api.add_router("", outside.routes)
for module in (actions, jobs, runs, logs, incidents, changes, platform):
    api.add_router("", module.routes)
for module in (upcoming, teams, users, groups, tokens):
    api.add_router("", module.routes)
api.add_router("", hold_routes)
api.add_router("", reference.routes_for(api))

_patterns = [pattern for pattern in api.urls[0] if isinstance(pattern, URLPattern) and pattern.name != "api-root"]
_NAMED_ROUTE = re.compile(r"(?P<route>(?:jobs|users|groups)/<path:(?P<key>\w+)>)(?P<action>/.+)")
_views: dict[str, View] = {str(pattern.pattern): pattern.callback for pattern in _patterns}


def _wrap_view(view: View, route: str = "") -> View:
    named = _NAMED_ROUTE.fullmatch(route)

    def wrapper(request: HttpRequest, **arguments: str) -> HttpResponse:
        if (length := body_length(request, BODY_LIMIT)) is None:
            response = failure(411, "this server cannot read a chunked body; send a Content-Length")
        elif length > BODY_LIMIT:
            response = failure(413, f"the body is over the limit of {BODY_LIMIT:,} bytes")
        elif named and request.method != "POST":
            # Servers decode %2F, so only the method distinguishes the job "a/run" from running the job "a".
            response = _views[named["route"]](request, **{named["key"]: arguments[named["key"]] + named["action"]})
        else:
            if request.content_type == "multipart/form-data":
                with suppress(RawPostDataException):
                    _ = request.body  # Keeps it for ninja, since the CSRF check would consume it.
            response = view(request, **arguments)
        if response.status_code == 401 and view is _views["docs"] and "Authorization" not in request.headers:
            response = redirect_to_login(request.get_full_path(), url_of(request, "login"))
        elif response.status_code == 405:
            allowed = response["Allow"]
            response = failure(405, f"{request.method} is not allowed here")
            response["Allow"] = allowed
        response.setdefault("Cache-Control", "no-store")
        response.setdefault("X-Content-Type-Options", "nosniff")
        return response

    # Each route authenticates the request itself, and checks CSRF if it comes with a session.
    return outside_transactions(login_not_required(csrf_exempt(wrapper)))


def _no_route(request: HttpRequest) -> HttpResponse:
    return failure(404, "the API has no such path; see docs or openapi.json")


urlpatterns = [
    *(
        path(str(each.pattern), _wrap_view(each.callback, str(each.pattern)), name=f"api-{each.name}")
        for each in _patterns
    ),
    re_path("", _wrap_view(_no_route)),
]
