"""The standalone site's URLs and error pages."""

from django.urls import URLPattern, URLResolver, include, path
from django.views.generic import RedirectView

from steadybeat.config import web
from steadybeat.console import metrics
from steadybeat.console.standalone import errors, password, sign_on

_prefix = f"{web.public_address().path}/".lstrip("/")

urlpatterns: list[URLPattern | URLResolver] = [
    path(_prefix, include("steadybeat.console.urls")),
    path(f"{_prefix}password/", password.change, name="steadybeat-password"),
    path(f"{_prefix}login/sso/", sign_on.start, name="steadybeat-sso"),
    path(f"{_prefix}login/sso/callback/", sign_on.callback, name="steadybeat-sso-callback"),
    # For clients that connect directly, not through the proxy that serves the console under the prefix.
    path("metrics", metrics.metrics),
    path("", RedirectView.as_view(pattern_name="steadybeat:overview")),
]

handler400 = errors.bad_request
handler404 = errors.not_found
handler500 = errors.server_error
