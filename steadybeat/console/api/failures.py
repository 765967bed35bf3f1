"""Every error has the same form: one sentence, and what is wrong with each field."""

import logging
from collections.abc import Iterable
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.translation import gettext
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError, ValidationErrorContext
from pydantic import BaseModel

from steadybeat.console.people.acts import InvalidInputError
from steadybeat.executors.jobs.problems import InvalidJobError, key_hint
from steadybeat.executors.jobs.wording.messages import message_of
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotAllowedError, NotFoundError, RefusedError

logger = logging.getLogger(__name__)

STATUSES = frozenset((400, 401, 403, 404, 409, 411, 413, 422, 503))


class FieldError(BaseModel):
    field: str
    message: str


class Failure(BaseModel):
    detail: str
    errors: list[FieldError]


class UnknownInputError(Exception):
    def __init__(self, errors: list[FieldError]) -> None:
        self.errors = errors


def failure(status: int, detail: str, errors: Iterable[FieldError] = ()) -> HttpResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JsonResponse(Failure(detail=detail, errors=list(errors)).model_dump(), status=status, headers=headers)


class Api(NinjaAPI):
    def validation_error_from_error_contexts(
        self, error_contexts: "list[ValidationErrorContext[Any]]"
    ) -> ValidationError:
        """Adds a hint to each unknown key. Only this hook has the model whose keys the hint needs."""
        error = super().validation_error_from_error_contexts(error_contexts)
        originals = [
            (each.model, entry) for each in error_contexts for entry in each.pydantic_validation_error.errors()
        ]
        for entry, (model, original) in zip(error.errors, originals, strict=True):
            if original["type"] == "extra_forbidden":
                entry["msg"] = f"unknown key{key_hint(model, original['loc'])}"
            else:
                entry["msg"] = message_of(original)
        return error


def add_error_handlers(api: NinjaAPI) -> None:
    for kind in (HttpError, ValidationError, UnknownInputError, InvalidJobError, RefusedError, *database.OUTAGES):
        api.add_exception_handler(kind, _error_response)  # type: ignore[arg-type]


def _error_response(request: HttpRequest, error: Exception) -> HttpResponse:
    match error:
        case HttpError():
            return failure(error.status_code, error.message)
        case NotAllowedError():
            return failure(403, str(error))
        case InvalidInputError():
            return _invalid([FieldError(field=error.field, message=f"{error.field}: {error}")])
        case RefusedError():
            return failure(404 if isinstance(error, NotFoundError) else 409, gettext(str(error)))
        case InvalidJobError():
            return _invalid([FieldError(field=problem.field, message=problem.message) for problem in error.problems])
        case UnknownInputError():
            return _invalid(error.errors)
        case ValidationError():
            return _invalid([_field_error(entry["loc"], entry["msg"]) for entry in error.errors])
    logger.warning("The API cannot reach the database: %s", database.describe(error))
    return failure(503, "the database is unavailable; try again")


def _invalid(errors: list[FieldError]) -> HttpResponse:
    return failure(422, "; ".join(error.message for error in errors), errors)


def _field_error(location: tuple[str | int, ...], message: str) -> FieldError:
    # A location in the body starts with "body" and the name of the view's argument, which the client does not know.
    field = ".".join(map(str, location[2:] if location[0] == "body" else location[1:]))
    return FieldError(field=field, message=f"{field or 'the body'}: {message}")
