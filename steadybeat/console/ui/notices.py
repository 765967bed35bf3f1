"""Short messages that a change leaves for the next page. A host project need not have Django's messages."""

from django.http import HttpRequest
from django.utils.translation import gettext

from steadybeat.console.ui import wording
from steadybeat.ledger.errors import RefusedError

_KEY = "steadybeat_notices"
_KEPT = 5


def tell(request: HttpRequest, text: str, *, tone: str = "good") -> None:
    request.session[_KEY] = [*request.session.get(_KEY, []), {"text": text, "tone": tone}][-_KEPT:]


def tell_refusal(request: HttpRequest, error: RefusedError) -> None:
    tell(request, wording.sentence(gettext(str(error))), tone="bad")


def take(request: HttpRequest) -> list[dict[str, str]]:
    waiting: list[dict[str, str]] = request.session.pop(_KEY, [])
    return waiting
