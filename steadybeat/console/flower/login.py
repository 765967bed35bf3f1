"""Who is asking Flower: the holder of a token, of a console session, or of a console account's password."""

import base64
import hmac
import secrets
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from django import db
from django.apps import apps
from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest
from django.http.cookie import parse_cookie

from steadybeat.access import roles, tokens
from steadybeat.access.roles import Role


class Visitor(NamedTuple):
    name: str
    role: Role | None


class LockedOutError(Exception):
    pass


class Logins:
    """`by_password` is off in a host project, whose own login may be throttled or ask for a second factor."""

    def __init__(self, *, by_password: bool) -> None:
        self._by_password = by_password
        self._key = secrets.token_bytes(32)
        self._proofs: dict[str, bytes] = {}

    def visitor(self, headers: Mapping[str, str], address: str) -> Visitor | None:
        """Blocks on the database. Raises LockedOutError after too many wrong passwords."""
        request = HttpRequest()
        request.META = {f"HTTP_{name.upper().replace('-', '_')}": headers[name] for name in headers if "_" not in name}
        request.META["REMOTE_ADDR"] = address
        name, password = _basic_credentials(request.META.get("HTTP_AUTHORIZATION", ""))
        if password.startswith(tokens.PREFIX):  # A browser has no other way to present one.
            request.META["HTTP_AUTHORIZATION"] = f"Bearer {password}"
        try:
            if token := tokens.presented(request):
                return Visitor(f"token:{token.name}", Role(token.role))
            user = _user_of_session(request) or self._user_of_password(request, name, password)
            return Visitor(user.get_username(), roles.role_of(user)) if user else None
        finally:
            db.connections.close_all()

    def _user_of_password(self, request: HttpRequest, name: str, password: str) -> Any:
        if not (self._by_password and name and password and name.isprintable()):
            return None
        # A browser sends the password with every request, and hashing it each time would make each one slow.
        known = roles.find_user(name)
        request.axes_locked_out = False  # type: ignore[attr-defined]
        if known and not _is_locked_out(request, name) and self._was_proved(known, password):
            return known
        user = auth.authenticate(request, username=name, password=password)
        if user:
            auth.user_logged_in.send(type(user), request=request, user=user)
            self._proofs[user.get_username()] = self._proof(user, password)
        elif request.axes_locked_out:  # type: ignore[attr-defined]
            raise LockedOutError
        return user

    def _was_proved(self, user: Any, password: str) -> bool:
        return hmac.compare_digest(self._proofs.get(user.get_username(), b""), self._proof(user, password))

    def _proof(self, user: Any, password: str) -> bytes:
        """Covers the stored hash, so that it lapses when the password is changed."""
        return hmac.digest(self._key, f"{user.password}:{password}".encode(), "sha256")


def _is_locked_out(request: HttpRequest, name: str) -> bool:
    from axes.handlers.proxy import AxesProxyHandler

    return not AxesProxyHandler.is_allowed(request, {"username": name})


def _user_of_session(request: HttpRequest) -> Any:
    key = parse_cookie(request.META.get("HTTP_COOKIE", "")).get(settings.SESSION_COOKIE_NAME)
    # In a project without sessions, the cookie is that of another site on this host.
    if not (key and apps.is_installed("django.contrib.sessions")):
        return None
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(key)
    user = auth.get_user(request)
    return user if user.is_authenticated else None


def _basic_credentials(header: str) -> tuple[str, str]:
    scheme, _, encoded = header.partition(" ")
    try:
        name, _, password = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return "", ""
    return (name, password) if scheme.lower() == "basic" else ("", "")
