"""The two ends of a login through the provider: sending the browser there, and taking it back."""

import logging
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext as _

from steadybeat.access.sso import admission, backend
from steadybeat.access.sso.errors import InvalidLoginError, NoAccessError, ProviderError, SignOnError
from steadybeat.config import sso
from steadybeat.console.pages.login import RETURNING_COOKIE, destination, login_page
from steadybeat.console.standalone import login_attempts
from steadybeat.console.ui.guards import public_page
from steadybeat.console.ui.links import redirect, url_of
from steadybeat.ledger.errors import NotFoundError, RefusedError

logger = logging.getLogger(__name__)

_RETURNING_SECONDS = 30 * 24 * 3600


@public_page("GET")
def start(request: HttpRequest) -> HttpResponse:
    options = _options()
    from steadybeat.access.sso import provider  # It needs the extra.

    state = login_attempts.new_state()
    try:
        response = HttpResponseRedirect(provider.authorization_url(options, login_attempts.attempt_for(state)))
    except ProviderError as error:
        return _failed(request, error, destination(request))
    login_attempts.remember(request, response, state, destination(request))
    response["Cache-Control"] = "no-store"
    return response


@public_page("GET")
def callback(request: HttpRequest) -> HttpResponse:
    answer = request.GET.dict()
    request.META["QUERY_STRING"] = ""  # A page repeats its own address, and so does an error report.
    options = _options()
    state = answer.get("state", "")
    if (wanted := login_attempts.destination_of(request, state)) is None:
        if request.user.is_authenticated:  # By the Back button, or from a tab that was left at the provider.
            return redirect(request, "overview")
        return _failed(request, InvalidLoginError("it took too long, or began in another browser"), "")
    response: HttpResponse
    try:
        user = _user_from(answer, options)
    except SignOnError as error:
        response = _failed(request, error, wanted)
    else:
        response = HttpResponseRedirect(wanted or url_of(request, "overview"))
        _log_in(request, response, user, options)
    login_attempts.forget(response, state)
    return response


def _options() -> sso.Options:
    if not sso.is_enabled():
        raise NotFoundError(_("single sign-on is not set up"))
    return sso.options()


def _user_from(answer: dict[str, Any], options: sso.Options) -> Any:
    from steadybeat.access.sso import provider

    if answer.get("iss", options.issuer) != options.issuer:
        raise InvalidLoginError("the answer came from another issuer")
    if "error" in answer or not answer.get("code"):
        raise InvalidLoginError(f"the provider answered with {provider.error_code(answer.get('error'))}")
    person = provider.identify(options, login_attempts.attempt_for(answer["state"]), answer["code"])
    try:
        return admission.admit(person, options)
    except RefusedError as error:
        raise NoAccessError(str(error)) from None


def _log_in(request: HttpRequest, response: HttpResponse, user: Any, options: sso.Options) -> None:
    if request.user == user:  # Another tab was first, and its session is not extended.
        return
    csrf_secret = request.META.get("CSRF_COOKIE")
    auth.login(request, user, backend.PATH)
    # A date, unlike a number of seconds, does not move when the session is saved again.
    request.session.set_expiry(timezone.now() + options.session_life)
    import_module(settings.SESSION_ENGINE).SessionStore.clear_expired()
    if csrf_secret and request.get_signed_cookie(RETURNING_COOKIE, None) == str(user.pk):
        request.META["CSRF_COOKIE"] = csrf_secret  # The forms in the same user's other tabs stay valid.
    response.set_signed_cookie(
        RETURNING_COOKIE,
        str(user.pk),
        max_age=_RETURNING_SECONDS,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def _failed(request: HttpRequest, error: SignOnError, wanted: str) -> HttpResponse:
    """The login page, on which one can try again or use a password."""
    logger.warning("A single sign-on failed: %s", error)
    if isinstance(error, ProviderError):
        text = _("The identity provider is not available: %(cause)s. Try again in a moment.")
        return login_page(request, errors=[text % {"cause": error}], status=503, wanted=wanted)
    if isinstance(error, NoAccessError):
        text = _("You have no access: %(cause)s. Ask an administrator.")
    else:
        text = _("The login did not succeed: %(cause)s.")
    status = 403 if isinstance(error, NoAccessError) else 400
    page = login_page(request, errors=[text % {"cause": error}], status=status, wanted=wanted)
    page.delete_cookie(RETURNING_COOKIE)
    return page
