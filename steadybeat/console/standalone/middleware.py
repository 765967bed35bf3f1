"""Middleware that runs before sessions and URL routing."""

from collections.abc import Callable

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest

from steadybeat.console import health

Handler = Callable[[HttpRequest], HttpResponse]


def probes(get_response: Handler) -> Handler:
    """Answers health checks before the host check: Kubernetes uses the pod's IP address, which is not known ahead."""
    views: dict[str, Handler] = {"/healthz": health.healthz, "/readyz": health.readyz}
    return lambda request: views.get(request.path, get_response)(request)


def known_hosts(get_response: Handler) -> Handler:
    """Explains how to allow an unknown host, where Django would answer only "Bad Request"."""

    def check(request: HttpRequest) -> HttpResponse:
        try:
            # Prometheus also addresses a pod by its IP address. The view checks its token, which is enough.
            if request.path == "/metrics" and "Authorization" in request.headers:
                request.META["HTTP_HOST"] = "localhost"
            request.get_host()
        except DisallowedHost:
            advice = "Unknown host name. Set STEADYBEAT_CONSOLE_URL, or add the name to STEADYBEAT_ALLOWED_HOSTS.\n"
            return HttpResponseBadRequest(advice, content_type="text/plain; charset=utf-8")
        return get_response(request)

    return check
