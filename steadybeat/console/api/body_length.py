"""How long a request's body is. Under WSGI, Django would take one without a Content-Length for an empty one."""

from io import BytesIO
from typing import Any

from django.core.handlers.wsgi import WSGIRequest


def body_length(request: Any, limit: int) -> float | None:
    """A chunked body is read here, up to just past the limit. None if it cannot be."""
    length = request.headers.get("Content-Length", "")
    if length or not isinstance(request, WSGIRequest) or "Transfer-Encoding" not in request.headers:
        return float(length) if length.isdecimal() else 0
    # A project's middleware may have read the empty body already.
    if not request.META.get("wsgi.input_terminated") or vars(request)["_read_started"]:
        return None
    body = request.META["wsgi.input"].read(limit + 1)
    request.META["CONTENT_LENGTH"], vars(request)["_stream"] = str(len(body)), BytesIO(body)
    return len(body)
