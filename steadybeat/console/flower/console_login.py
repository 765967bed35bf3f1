"""Leads a browser to the console: to its single sign-on, which sends it back, or after a refusal."""

from urllib.parse import urlencode

from django.utils.html import format_html
from tornado.httputil import HTTPServerRequest

from steadybeat.config import sso, web
from steadybeat.config.options import text_option

MARKER = "login=dialog"
"""Ends the address to come back to. If the session is of no use here, the dialog then opens in place of a loop."""


def address_for(request: HTTPServerRequest, own_path: str) -> str | None:
    """Where a request without a login should go, if anywhere. `own_path` is Flower's URL prefix."""
    if not (_is_available() and _is_navigation(request)) or _has_marker(request):
        return None
    query = "&".join(filter(None, [request.query, MARKER]))
    back = f"{text_option('FLOWER_URL').rstrip('/')}{request.path.removeprefix(own_path)}?{query}"
    console = web.public_address()
    return f"{console.origin}{console.path}/login/?{urlencode({'next': back})}"


def without_marker(request: HTTPServerRequest) -> str | None:
    """Where to go after a login, so that reloading the page can lead to the console's login again."""
    # A path that starts with two slashes would name another site.
    if not (_is_navigation(request) and _has_marker(request)) or request.path.startswith(("//", "/\\")):
        return None
    return f"{request.path}?{request.query.removesuffix(MARKER)}".rstrip("?&")


def page_with_way_back(request: HTTPServerRequest, text: str) -> str | None:
    """A refusal as a page that links to the console. None for a script, or if the console's address is not known."""
    console = web.public_address()
    if not (console.origin and _is_navigation(request)):
        return None
    page = '<!doctype html><title>Not allowed</title><p>{}</p><p><a href="{}{}/">Back to the console</a></p>\n'
    return format_html(page, text, console.origin, console.path)


def wants_dialog(request: HTTPServerRequest) -> bool:
    """Not for a page that is still polling when its short session ends."""
    return not (_is_available() and "X-Requested-With" in request.headers)


def _is_available() -> bool:
    return sso.is_enabled() and sso.flower_shares_session()


def _is_navigation(request: HTTPServerRequest) -> bool:
    is_script = request.headers.get("Authorization", "").lower().startswith("bearer")
    return request.method == "GET" and "text/html" in request.headers.get("Accept", "") and not is_script


def _has_marker(request: HTTPServerRequest) -> bool:
    return request.query.rpartition("&")[2] == MARKER
