"""Authenticates a Tornado request by a token, a console session or a console account's password."""

from collections.abc import Mapping
from importlib import import_module

from django import db
from django.apps import apps
from django.conf import settings
from django.http import HttpRequest
from django.http.cookie import parse_cookie

from steadybeat.access import authentication
from steadybeat.access.principal import Principal


class Logins:
    """`by_password` is off in a host project, whose own login may be throttled or ask for a second factor."""

    def __init__(self, *, by_password: bool) -> None:
        self._passwords = authentication.PasswordAuthenticator() if by_password else None

    @property
    def advice(self) -> str:
        """For a request without a login."""
        account = "your console account or " if self._passwords else ""
        return (
            f"Log in to the console first, or give {account}a token from `steadybeat token create`.\n"
            "The console's session counts here only if Flower has the console's host name, secret key and options."
        )

    def authenticate(self, headers: Mapping[str, str], address: str) -> Principal | None:
        """Blocks on the database. Raises LockedOutError after too many wrong passwords."""
        request = _django_request(headers, address)
        try:
            # A browser keeps sending what was once typed into its dialog, so a session comes before that.
            current = authentication.by_token(request) or authentication.by_session(request)
            if current and current.role:
                return current
            return (
                authentication.by_token(request, allow_basic=True)
                or current
                or (self._passwords.by_password(request) if self._passwords else None)
            )
        finally:
            db.connections.close_all()


def _django_request(headers: Mapping[str, str], address: str) -> HttpRequest:
    request = HttpRequest()
    request.META = {f"HTTP_{name.upper().replace('-', '_')}": headers[name] for name in headers if "_" not in name}
    request.META["REMOTE_ADDR"] = address
    session_key = parse_cookie(request.META.get("HTTP_COOKIE", "")).get(settings.SESSION_COOKIE_NAME)
    # In a project without sessions, the cookie belongs to another site on the same host.
    if session_key and apps.is_installed("django.contrib.sessions"):
        request.session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
    return request
