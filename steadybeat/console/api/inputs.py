"""Reading a request's body, and the input types that several routes share."""

import re
from collections.abc import Callable
from datetime import date
from io import BytesIO
from typing import Annotated, Any

from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest
from ninja import Body, Header
from ninja.parser import Parser
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, WithJsonSchema, WrapValidator
from pydantic_core import from_json

from steadybeat.executors.text import storable_text
from steadybeat.schedules.instants import read_date_or_time

BODY: Any = Body(...)  # type: ignore[type-arg]
"""Use it as a parameter's default: older releases of ninja overlook `Body` among several annotations."""
BODY_LIMIT = 1024 * 1024


def body_length(request: Any, limit: int) -> float | None:
    """The body's length in bytes, or None if the body is chunked and this server cannot read it.

    Under WSGI, Django treats a body without a Content-Length as empty. So a chunked body is read here, up to one byte
    past the limit.
    """
    length = request.headers.get("Content-Length", "")
    if length or not isinstance(request, WSGIRequest) or "Transfer-Encoding" not in request.headers:
        return float(length) if length.isdecimal() else 0
    # A project's middleware may have read the empty body already.
    if not request.META.get("wsgi.input_terminated") or vars(request)["_read_started"]:
        return None
    body = request.META["wsgi.input"].read(limit + 1)
    request.META["CONTENT_LENGTH"] = str(len(body))
    vars(request)["_stream"] = BytesIO(body)
    return len(body)


class StrictJson(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        if request.content_type == "multipart/form-data":
            return {}  # Many clients send a form without fields for no body. `unknown_input` refuses any field.
        # Python's own parser accepts NaN, lone surrogates and any depth, none of which could be stored.
        return from_json(request.body.strip() or b"{}", allow_inf_nan=False)


class Input(BaseModel):
    """A misspelt key is refused: an ignored `dryrun` would start real runs."""

    model_config = ConfigDict(extra="forbid")


def _check_year(instant: date) -> date:
    if not 1971 <= instant.year <= 2999:
        raise ValueError("must be in the years 1971 to 2999")
    return instant


def _day_or(value: Any, read_instant: Callable[[Any], date]) -> date:
    # Not a union with `date`, which would take a midnight without an offset for a whole day.
    is_day = isinstance(value, str) and re.fullmatch(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}", value)
    return _check_year(read_date_or_time(value)) if is_day else read_instant(value)


def _without_padding(name: str) -> str:
    # Clients resolve "." and ".." in a URL, so these two names are sent with a trailing space.
    return name.rstrip() if name in (". ", ".. ") else name


Text = Annotated[str, Field(max_length=255), AfterValidator(storable_text)]
PathName = Annotated[Text, AfterValidator(_without_padding)]
JobName = PathName
Instant = Annotated[AwareDatetime, AfterValidator(_check_year)]
DayOrInstant = Annotated[
    Instant,
    WrapValidator(_day_or),
    WithJsonSchema({"anyOf": [{"type": "string", "format": "date-time"}, {"type": "string", "format": "date"}]}),
]
"""For `parse_instant`, since it may be a `date`."""
IdempotencyKey = Annotated[
    str,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="Sending the same key again within a day gives the same run of the job, and starts no other.",
    ),
]
