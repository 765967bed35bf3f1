"""Acts once on a form that arrives twice, and gives the repeat the first one's answer.

A marker stands for each user's latest submission, so this holds across processes. It keeps only a keyed hash of the
form. An answer that is a page, such as a form with errors or a token's secret, is not kept.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import IntegrityError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.crypto import salted_hmac
from django.views.decorators.debug import sensitive_variables

from steadybeat.console.ui import notices
from steadybeat.console.ui.rendering import is_refresh
from steadybeat.console.ui.submissions import unsent
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Marker

_REMEMBERED_SECONDS = 300
_ABANDONED_SECONDS = 60
"""A submission without an answer by then has lost its process, or its database."""
_WAIT_SECONDS = 10


def act_once(request: HttpRequest, act: Callable[[], HttpResponse]) -> HttpResponse:
    if request.method != "POST" or is_refresh(request) or not (digest := _digest(request)):
        return act()
    prefix = f"submission:{request.user.pk}:"
    name = prefix + digest
    deadline = time.monotonic() + _WAIT_SECONDS
    _forget_earlier(prefix, name)
    while not _claim(name):
        if "location" in (first := Marker.read(name) or {}):
            _replace_notices(request, first["notices"])
            return HttpResponseRedirect(first["location"])
        if time.monotonic() > deadline:
            return unsent.still_under_way(request)
        time.sleep(0.05)
    response = None
    try:
        response = act()
        return response
    finally:
        with suppress(*database.OUTAGES):  # The user must still learn how the act went.
            _record(request, name, response)


@sensitive_variables()
def _digest(request: HttpRequest) -> str:
    """Without the script's key, the CSRF token tells forms apart, since each rendering masks it anew."""
    fields = dict(request.POST.lists())
    token = fields.pop(unsent.TOKEN_FIELD, None)
    if not (key := fields.pop(unsent.KEY_FIELD, token)):
        return ""
    content = json.dumps([key, request.get_full_path(), fields], sort_keys=True)
    return salted_hmac(__name__, content, algorithm="sha256").hexdigest()


def _forget_earlier(prefix: str, name: str) -> None:
    """After another act, the same form is meant anew: pause, resume and pause again."""
    now = database.now().timestamp()
    for marker in Marker.objects.filter(name__startswith=prefix):
        age = now - marker.value["at"]
        is_answered = "location" in marker.value
        if (marker.name != name or age > _REMEMBERED_SECONDS) if is_answered else age > _ABANDONED_SECONDS:
            marker.delete()


def _claim(name: str) -> bool:
    if Marker.read(name):  # Spares the database's log an error for each look.
        return False
    try:
        with database.atomic():
            Marker.objects.create(name=name, value={"at": database.now().timestamp()})
    except IntegrityError:
        return False
    return True


def _record(request: HttpRequest, name: str, response: HttpResponse | None) -> None:
    marker = Marker.objects.filter(name=name)
    if not isinstance(response, HttpResponseRedirect):
        marker.delete()
        return
    _replace_notices(request, waiting := notices.take(request))
    marker.update(value={"at": database.now().timestamp(), "location": response.url, "notices": waiting})


def _replace_notices(request: HttpRequest, wanted: list[Any]) -> None:
    notices.take(request)
    for notice in wanted:
        notices.add(request, **notice)
