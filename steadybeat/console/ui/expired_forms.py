"""Forms that were loaded before the browser's latest login, which gave it a new CSRF token."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import REASON_NO_CSRF_COOKIE, CsrfViewMiddleware
from django.views.decorators.csrf import csrf_exempt

View = Callable[..., HttpResponse]


def is_outdated_token(reason: str) -> bool:
    """Takes Django's reason for a CSRF failure. Django checks the token only after it has accepted the origin."""
    return reason.startswith("CSRF token from") and reason.endswith(" incorrect.")


def if_expired(fallback: View, *, or_cookie_is_gone: bool = False) -> Callable[[View], View]:
    """Decorates a `public_page`, so that an expired form goes to `fallback`, which must not act on it.

    Every other request goes to the page, whose own CSRF check decides. The exemption only keeps a host project's
    middleware from answering first.
    """

    def decorate(view: View) -> View:
        @csrf_exempt
        @wraps(view)
        def wrapper(request: HttpRequest) -> HttpResponse:
            reason = _Check.reason_to_reject(request, view) if request.method == "POST" else ""
            if not (is_outdated_token(reason) or (or_cookie_is_gone and reason == REASON_NO_CSRF_COOKIE)):
                return view(request)
            vars(request)["csrf_processing_done"] = True
            return fallback(request)

        return wrapper

    return decorate


class _Check(CsrfViewMiddleware):
    @classmethod
    def reason_to_reject(cls, request: HttpRequest, view: View) -> str:
        return str(cls(view).process_view(request, view, (), {}) or "")

    def _reject(self, request: HttpRequest, reason: str) -> Any:
        return reason
