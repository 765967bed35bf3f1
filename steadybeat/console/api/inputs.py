"""Reading a request's body, and the input types that several routes share."""

from datetime import datetime
from io import BytesIO
from typing import Annotated, Any

from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest
from ninja import Body, Header
from ninja.parser import Parser
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field
from pydantic_core import from_json

from steadybeat.executors.text import storable_text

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


def _check_year(instant: datetime) -> datetime:
    if not 1971 <= instant.year <= 2999:
        raise ValueError("must be in the years 1971 to 2999")
    return instant


def _without_padding(name: str) -> str:
    # Clients resolve "." and ".." in a URL, so these two names are sent with a trailing space.
    return name.rstrip() if name in (". ", ".. ") else name


Text = Annotated[str, Field(max_length=255), AfterValidator(storable_text)]
PathName = Annotated[Text, AfterValidator(_without_padding)]
JobName = PathName
Instant = Annotated[AwareDatetime, AfterValidator(_check_year)]
IdempotencyKey = Annotated[
    str,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="Sending the same key again within a day gives the same run of the job, and starts no other.",
    ),
]
