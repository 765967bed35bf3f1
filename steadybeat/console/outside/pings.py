"""The addresses that outside jobs report to. They and their answers are those of Healthchecks."""

import logging
import re
import uuid

from django.contrib.auth.decorators import login_not_required
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.debug import sensitive_variables

from steadybeat.console.transactions import outside_transactions
from steadybeat.executors.secrets import MASK
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.outside import keys, reports
from steadybeat.ledger.outside.rate_limit import RateLimitedError
from steadybeat.ledger.outside.reports import BODY_LIMIT, Action, Report
from steadybeat.tasks.outside import key_masking

logger = logging.getLogger(__name__)

METHODS = ("HEAD", "GET", "POST", "PUT")
DISCARDED_LIMIT = 100 * BODY_LIMIT
_PATH = re.compile(rf"(?P<key>(?i:{keys.UUID.pattern}))(?:/(?:(?P<word>start|fail|log)|(?P<code>-?[0-9]+)))?/?")


@outside_transactions
@login_not_required
@csrf_exempt
@never_cache
@sensitive_variables()
def ping(request: HttpRequest, path: str) -> HttpResponse:
    key_masking.mask_request(request)
    response = _answer(request, path)
    response["Ping-Body-Limit"] = str(BODY_LIMIT)
    response["Access-Control-Allow-Origin"] = "*"
    response["Referrer-Policy"] = "no-referrer"
    return response


def _answer(request: HttpRequest, path: str) -> HttpResponse:
    if request.method not in METHODS:
        return _text("method not allowed", 405, Allow=", ".join(METHODS))
    body = _read_body(request)
    if not (parts := _PATH.fullmatch(path)):
        return _text("not found", 404)
    code = parts["code"]
    if code and not (code.isdecimal() and len(code) < 10 and int(code) <= 255):
        return _text("invalid url format", 400)
    rid = request.GET.get("rid")
    if rid is not None and not keys.UUID.fullmatch(rid):
        return _text("invalid uuid format", 400)
    exit_code = int(code) if code else None
    # A script that traces its commands prints its own ping URL.
    text = re.sub(parts["key"], MASK, body[:BODY_LIMIT].decode("utf-8-sig", errors="replace"), flags=re.IGNORECASE)
    action = Action(parts["word"] or (Action.FAIL if exit_code else Action.SUCCESS))
    is_text = request.content_type != "multipart/form-data"
    report = Report(action, text, exit_code, uuid.UUID(rid) if rid else None, len(body) > BODY_LIMIT, is_text)
    return _record(keys.digest_of(parts["key"]), report)


def _record(digest: str, report: Report) -> HttpResponse:
    try:
        reports.receive(digest, report)
    except NotFoundError:
        return _text("not found", 404)
    except RateLimitedError as error:
        return _text(str(error), 429, **{"Retry-After": str(error.seconds)})
    except database.OUTAGES as error:
        logger.warning("A report cannot be recorded: %s", database.describe(error))
        return _text("the database cannot be reached", 503, **{"Retry-After": "5"})
    except Exception:  # Django's debug page would show the key among the variables of its own frames.
        logger.exception("A report cannot be recorded")
        return _text("server error", 500)
    return _text("OK", 200)


def _read_body(request: HttpRequest) -> bytes:
    """Its start, whatever its type. `request.body` would refuse a long one."""
    # Under WSGI, Django treats a chunked body as empty.
    is_chunked = isinstance(request, WSGIRequest) and "Transfer-Encoding" in request.headers
    stream = request.META["wsgi.input"] if is_chunked and request.META.get("wsgi.input_terminated") else request
    try:
        body: bytes = stream.read(BODY_LIMIT + 1)
        # A client that is still sending would see a broken connection, and report again.
        for _ in range(DISCARDED_LIMIT // BODY_LIMIT):
            if not stream.read(BODY_LIMIT):
                break
    except OSError:
        return b""
    return body


def _text(text: str, status: int, **headers: str) -> HttpResponse:
    return HttpResponse(text, content_type="text/plain; charset=utf-8", status=status, headers=headers)
