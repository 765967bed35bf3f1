"""The API's two security schemes, a token and the console's session, as django-ninja needs them."""

from django.conf import settings
from django.http import HttpRequest
from ninja.errors import HttpError
from ninja.security.base import AuthBase
from ninja.utils import check_csrf

from steadybeat.access import authentication
from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.console.authorization import require_somewhere


class _Scheme(AuthBase):
    """Refuses whoever has the role nowhere, since ninja runs this before it validates: a 403 must precede a 422."""

    def __init__(self, needed: Role, *, is_scoped: bool) -> None:
        super().__init__()
        self._needed = needed
        self._is_scoped = is_scoped

    def _authorize(self, request: HttpRequest, principal: Principal) -> Principal:
        arguments = request.resolver_match.kwargs if request.resolver_match else {}
        require_somewhere(principal, self._needed, arguments, is_scoped=self._is_scoped)
        return principal


class BearerToken(_Scheme):
    openapi_type = "http"
    openapi_scheme = "bearer"
    openapi_description = "From `steadybeat token create NAME --role ROLE`."

    def __call__(self, request: HttpRequest) -> Principal | None:
        if principal := authentication.by_token(request):
            return self._authorize(request, principal)
        # A script with a revoked token must not fall back to the session of whoever is logged in.
        if request.headers.get("Authorization", "").lower().startswith("bearer"):
            raise HttpError(401, "the token is unknown, revoked or expired")
        return None


class ConsoleSession(_Scheme):
    openapi_type = "apiKey"
    openapi_in = "cookie"
    openapi_name = settings.SESSION_COOKIE_NAME
    openapi_description = "The console's login. Every method but GET needs the header X-CSRFToken too."

    def __call__(self, request: HttpRequest) -> Principal:
        if not (principal := authentication.by_session(request)):
            raise HttpError(401, "send a token from `steadybeat token create` as: Authorization: Bearer TOKEN")
        if check_csrf(request):
            raise HttpError(403, "the CSRF check failed; with a session, send the header X-CSRFToken")
        return self._authorize(request, principal)
