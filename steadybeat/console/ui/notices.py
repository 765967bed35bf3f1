"""Flash messages for the next page. Not Django's messages framework, which a host project may lack."""

from collections.abc import Iterable

from django.http import HttpRequest
from django.utils.translation import gettext

from steadybeat.console.ui import wording
from steadybeat.ledger.errors import RefusedError

_KEY = "steadybeat_notices"
_MAX_NOTICES = 5


def add(request: HttpRequest, text: str, *, tone: str = "good") -> None:
    request.session[_KEY] = [*request.session.get(_KEY, []), {"text": text, "tone": tone}][-_MAX_NOTICES:]


def add_lines(request: HttpRequest, lines: Iterable[str], *, tone: str) -> None:
    """One notice for all of them, so that none is pushed out by the others."""
    if text := "\n".join(lines):
        add(request, text, tone=tone)


def add_refusal(request: HttpRequest, error: RefusedError) -> None:
    add(request, wording.sentence(gettext(str(error))), tone="bad")


def take(request: HttpRequest) -> list[dict[str, str]]:
    waiting: list[dict[str, str]] = request.session.pop(_KEY, [])
    return waiting
