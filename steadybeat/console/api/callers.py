"""Who is calling: the holder of a token, or a user of the console."""

from dataclasses import dataclass

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest
from ninja.errors import HttpError
from ninja.security.base import AuthBase
from ninja.utils import check_csrf

from steadybeat.access import tokens
from steadybeat.access.roles import Role, role_of


@dataclass(frozen=True)
class Caller:
    actor: str
    role: Role


class Call(HttpRequest):
    """A request that has been let in."""

    auth: Caller


class _Door(AuthBase):
    def __init__(self, needed: Role) -> None:
        super().__init__()
        self._needed = needed

    def _admit(self, actor: str, role: Role | None) -> Caller:
        if role is None or role < self._needed:
            raise HttpError(
                403, f"this needs the role {self._needed.word}, and yours is {role.word if role else 'none'}"
            )
        return Caller(actor, role)


class BearerToken(_Door):
    openapi_type = "http"
    openapi_scheme = "bearer"
    openapi_description = "From `steadybeat token create NAME --role ROLE`."

    def __call__(self, request: HttpRequest) -> Caller | None:
        if token := tokens.presented(request):
            return self._admit(f"token:{token.name}", Role(token.role))
        # A script with a revoked token must not go on as whoever is logged in.
        if request.headers.get("Authorization", "").lower().startswith("bearer"):
            raise HttpError(401, "the token is unknown, revoked or expired")
        return None


class ConsoleSession(_Door):
    openapi_type = "apiKey"
    openapi_in = "cookie"
    openapi_name = settings.SESSION_COOKIE_NAME
    openapi_description = "The console's login. Every method but GET needs the header X-CSRFToken too."

    def __call__(self, request: HttpRequest) -> Caller:
        user = getattr(request, "user", None) or (auth.get_user(request) if hasattr(request, "session") else None)
        if not (user and user.is_authenticated):
            raise HttpError(401, "send a token from `steadybeat token create` as: Authorization: Bearer TOKEN")
        if check_csrf(request):
            raise HttpError(403, "the CSRF check failed; with a session, send the header X-CSRFToken")
        return self._admit(f"console:{user.get_username()}", role_of(user))
