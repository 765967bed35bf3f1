"""Remembers, in the browser, each login that is under way at the provider.

Each has a signed cookie of its own. In the session, two tabs would overwrite each other's, and anyone could fill the
sessions' table.
"""

import secrets
from typing import TYPE_CHECKING

from django.conf import settings
from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.crypto import salted_hmac

from steadybeat.config import web

if TYPE_CHECKING:
    from steadybeat.access.sso.provider import Attempt

SECONDS = 15 * 60
_PREFIX = "steadybeat_login_"
_ALL_COOKIES_LIMIT = 3500
"""A browser keeps no cookie above 4 kB, and servers refuse a Cookie header above 8 kB."""


def new_state() -> str:
    return secrets.token_urlsafe(18)


def attempt_for(state: str) -> "Attempt":
    """The nonce and the verifier are derived with the secret key, so they are stored nowhere."""
    from steadybeat.access.sso.provider import Attempt  # It needs the extra.

    nonce, verifier = (salted_hmac(_PREFIX + use, state, algorithm="sha256").hexdigest() for use in ("nonce", "pkce"))
    return Attempt(web.public_address().origin + reverse("steadybeat-sso-callback"), state, nonce, verifier)


def remember(request: HttpRequest, response: HttpResponse, state: str, destination: str) -> None:
    """Drops the oldest logins if there is no room, and a destination that is too long."""
    name = _PREFIX + state
    value = signing.dumps(destination, salt=name, compress=True)
    if len(name + value) > _ALL_COOKIES_LIMIT:
        value = signing.dumps("", salt=name)
    response.set_cookie(
        name, value, SECONDS, path=_path(), secure=settings.SESSION_COOKIE_SECURE, httponly=True, samesite="Lax"
    )
    size = len(name + value)
    for other in reversed([each for each in request.COOKIES if _is_ours(each)]):  # Browsers send the oldest first.
        size += len(other + request.COOKIES[other])
        if size > _ALL_COOKIES_LIMIT:
            response.delete_cookie(other, _path())


def destination_of(request: HttpRequest, state: str) -> str | None:
    """None unless this browser began that login, and not too long ago."""
    name = _PREFIX + state
    try:
        return str(signing.loads(request.COOKIES.get(name, ""), salt=name, max_age=SECONDS))
    except signing.BadSignature:
        return None


def forget(response: HttpResponse, state: str) -> None:
    response.delete_cookie(_PREFIX + state, _path())


def _is_ours(name: str) -> bool:
    return name.startswith(_PREFIX) and name.isascii() and name.replace("-", "_").isidentifier()


def _path() -> str:
    return reverse("steadybeat-sso")
