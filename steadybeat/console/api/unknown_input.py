"""Rejects input that django-ninja would ignore: unknown or repeated parameters, and an unexpected body."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest
from ninja.operation import Operation
from ninja.params.models import BodyModel, QueryModel
from pydantic_core import from_json

from steadybeat.console.api.failures import FieldError, UnknownInputError
from steadybeat.executors.jobs.problems import name_hint

_ERRORS_SHOWN = 20


def reject_unknown_input(request: HttpRequest, operation: Operation) -> None:
    """Call once ninja has parsed the body, if the operation takes one."""
    is_form = request.content_type == "multipart/form-data"
    takes_body = not is_form and any(issubclass(model, BodyModel) for model in operation.models)
    parameters = [
        name
        for model in operation.models
        if issubclass(model, QueryModel)
        for name in vars(model)["__ninja_flatten_map__"]
    ]
    errors = [
        *_query_errors(request, parameters),
        *(_repeated_keys(request) if takes_body else _unexpected_body(request)),
    ]
    if errors:
        shown = [(name[:80], why) for name, why in errors[:_ERRORS_SHOWN]]
        raise UnknownInputError(
            [FieldError(field=name, message=f"{name or 'the request'}: {why}") for name, why in shown]
        )


def _query_errors(request: HttpRequest, parameters: list[str]) -> Iterator[tuple[str, str]]:
    for name, values in request.GET.lists():
        if name not in parameters:
            hint = name_hint(name[:80], parameters, "parameters") if parameters else "; this route takes none"
            yield name, f"unknown query parameter{hint}"
        elif len(values) > 1:
            yield name, f"given {len(values)} times, but it takes one value"


def _repeated_keys(request: HttpRequest) -> list[tuple[str, str]]:
    repeated: list[str] = []

    def note_repeats(pairs: list[tuple[str, Any]]) -> None:
        repeated.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)

    json.loads(request.body.strip() or "{}", object_pairs_hook=note_repeats, parse_int=str)
    return [(key, "this key is given more than once") for key in repeated]


def _unexpected_body(request: HttpRequest) -> list[tuple[str, str]]:
    """Many clients send `{}`, `null` or a form without fields in place of an empty body."""
    content: Any
    if request.method == "POST" and request.content_type == "multipart/form-data":
        # The CSRF check may have consumed the raw body.
        return [(key, "unknown key; no route takes a form") for key in [*request.POST, *request.FILES]]
    try:
        content = from_json(request.body.strip() or b"null")
    except ValueError:
        content = request.body
    if content is None or isinstance(content, dict):
        return [(key, "unknown key; this route takes no body") for key in content or ()]
    return [("", "this route takes no body")]
