"""Finds a request's principal from a token, a session or a password.

Each method stores the principal as `request.principal` and returns it, or returns None if the request has no valid
credentials of that kind. An interface chooses which methods it accepts, and checks the role itself.
"""

import base64
import hmac
import secrets
from typing import Any

from django.contrib import auth
from django.http import HttpRequest

from steadybeat.access import accounts, tokens
from steadybeat.access.principal import Principal, set_principal


class LockedOutError(Exception):
    """The client has sent too many wrong passwords."""


def by_token(request: HttpRequest, *, allow_basic: bool = False) -> Principal | None:
    """From a Bearer header. `allow_basic` also accepts a token as the Basic password, which a browser can send."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        _, secret = _basic_credentials(request)
        if not (allow_basic and secret.startswith(tokens.PREFIX)):
            return None
    token = tokens.verify(secret.strip())
    return set_principal(request, Principal.for_token(token)) if token else None


def by_session(request: HttpRequest) -> Principal | None:
    """Also works in a host project without Django's authentication middleware, or without sessions."""
    user = getattr(request, "user", None) or (auth.get_user(request) if hasattr(request, "session") else None)
    return set_principal(request, Principal.for_user(user)) if user and user.is_authenticated else None


class PasswordAuthenticator:
    """Checks HTTP Basic credentials against the console's accounts, throttled by django-axes.

    A browser sends the password with every request, and the password hash is slow by design. So a correct password is
    cached, as an HMAC under a key that only this process has.
    """

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._verified: dict[str, bytes] = {}

    def by_password(self, request: HttpRequest) -> Principal | None:
        """Raises LockedOutError after too many wrong passwords."""
        name, password = _basic_credentials(request)
        if not (name and password and name.isprintable()):
            return None
        user = self._authenticate(request, name, password)
        return set_principal(request, Principal.for_user(user)) if user else None

    def _authenticate(self, request: HttpRequest, name: str, password: str) -> Any:
        known = accounts.find_user(name)
        request.axes_locked_out = False  # type: ignore[attr-defined]
        if known and not _is_locked_out(request, name) and self._is_cached(known, password):
            return known
        user = auth.authenticate(request, username=name, password=password)
        if user:
            auth.user_logged_in.send(type(user), request=request, user=user)
            self._verified[user.get_username()] = self._digest(user, password)
        elif request.axes_locked_out:  # type: ignore[attr-defined]
            raise LockedOutError
        return user

    def _is_cached(self, user: Any, password: str) -> bool:
        return hmac.compare_digest(self._verified.get(user.get_username(), b""), self._digest(user, password))

    def _digest(self, user: Any, password: str) -> bytes:
        """Includes the stored hash, so that changing the password invalidates the cache entry."""
        return hmac.digest(self._key, f"{user.password}:{password}".encode(), "sha256")


def _is_locked_out(request: HttpRequest, name: str) -> bool:
    from axes.handlers.proxy import AxesProxyHandler  # A host project need not install this app.

    return not AxesProxyHandler.is_allowed(request, {"username": name})


def _basic_credentials(request: HttpRequest) -> tuple[str, str]:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        name, _, password = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return "", ""
    return (name, password) if scheme.lower() == "basic" else ("", "")
