"""Finds a request's principal from a token, a session or a password.

Each method stores the principal as `request.principal` and returns it, or returns None if the request has no valid
credentials of that kind. An interface chooses which methods it accepts, and checks the role itself.
"""

import base64
import hashlib
import hmac
import secrets
from typing import Any

from django.contrib import auth
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.hashers import make_password
from django.http import HttpRequest

from steadybeat.access import directory, lockouts, tokens
from steadybeat.access.lockouts import LockedOutError as LockedOutError
from steadybeat.access.principal import Principal, set_principal
from steadybeat.config import sso
from steadybeat.executors.names import is_readable

_REMEMBERED_REFUSALS = 10_000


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

    A browser sends the password with every request, and the password hash is slow by design. So each answer is
    cached, as an HMAC under a key that only this process has. A page also goes on polling with a password that has
    been changed, so the same wrong password counts as one guess, however often it comes.
    """

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._verified: dict[str, bytes] = {}
        self._refused: set[tuple[str | None, bytes]] = set()

    def by_password(self, request: HttpRequest) -> Principal | None:
        """Raises LockedOutError after too many wrong passwords."""
        name, password = _basic_credentials(request)
        if not (sso.allows_passwords() and password and 0 < len(name) <= lockouts.NAME_LIMIT and is_readable(name)):
            return None
        user = self._authenticate(request, name, password)
        return set_principal(request, Principal.for_user(user)) if user else None

    def _authenticate(self, request: HttpRequest, name: str, password: str) -> Any:
        lockouts.check(request, name)
        known = directory.find_user(name)
        # An answer holds only until the account's password or state changes.
        account = repr((name, known and (known.password, known.is_active)))
        digest = hmac.digest(self._key, f"{account}{password}".encode(), "sha256")
        if known and hmac.compare_digest(self._verified.get(known.get_username(), b""), digest):
            return known
        if (attempt := (lockouts.address_of(request), digest)) in self._refused:
            return None
        # Not `auth.authenticate`, through which django-axes would count every repeat.
        if user := ModelBackend().authenticate(request, username=name, password=password):
            auth.user_logged_in.send(type(user), request=request, user=user)
            self._verified[user.get_username()] = digest
            return user
        lockouts.count_wrong_password(request, name, fingerprint=_fingerprint(account, password))
        if len(self._refused) >= _REMEMBERED_REFUSALS:
            self._refused.clear()
        self._refused.add(attempt)
        return None


def _fingerprint(account: str, password: str) -> str:
    """The same in every process. It is stored, and may be of a former password, so it takes the slow hash."""
    salt = hashlib.sha256(account.encode()).hexdigest()
    return hashlib.sha256(make_password(password, salt).encode()).hexdigest()


def _basic_credentials(request: HttpRequest) -> tuple[str, str]:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        name, _, password = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return "", ""
    return (name, password) if scheme.lower() == "basic" else ("", "")
