"""The one way to reverse the console's URLs, which a host project may include under any namespaces."""

import uuid
from collections.abc import Callable

from django.http import HttpRequest, HttpResponseRedirect
from django.urls import reverse

APP_NAME = "steadybeat"


def url_of(request: HttpRequest, name: str, *arguments: object) -> str:
    match = request.resolver_match
    # The standalone console's password and error pages are outside its namespace.
    namespace = match.namespace if match and match.app_names[-1:] == [APP_NAME] else APP_NAME
    return reverse(f"{namespace}:{name}", args=arguments, current_app=namespace)


def run_urls(request: HttpRequest) -> Callable[[uuid.UUID], str]:
    """For a page with a thousand links to runs, since reversing each takes too long."""
    sample = uuid.UUID(int=0)
    start, _id, end = url_of(request, "run", sample).rpartition(str(sample))
    return lambda run_id: f"{start}{run_id}{end}"


def redirect(request: HttpRequest, name: str, *arguments: object) -> HttpResponseRedirect:
    return HttpResponseRedirect(url_of(request, name, *arguments))
