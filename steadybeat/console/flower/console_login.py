"""With single sign-on, sends a browser without a session to the console's login, which sends it back."""

from urllib.parse import urlencode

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
