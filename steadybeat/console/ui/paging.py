"""Pages of a list by a unique key, so that the last page costs what the first does."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _

from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import NotFoundError

M = TypeVar("M", bound=Model)
PAGE_SIZE = 50


@dataclass(frozen=True)
class Page(Generic[M]):
    rows: list[M]
    first_url: str
    previous_url: str
    next_url: str


def page_of(request: HttpRequest, found: QuerySet[M], order: str = "-id", size: int = PAGE_SIZE) -> Page[M]:
    """Columns that `found` is sorted by before the key must each have a single value."""
    key = order.removeprefix("-")
    columns = [*(str(column).removeprefix("-") for column in found.query.order_by[:-1]), key]
    is_backward = bool(request.GET.get("before"))
    cursor = parameter(request, "before" if is_backward else "after")
    is_descending = order.startswith("-") != is_backward
    if cursor:
        try:
            found = found.filter(**{f"{key}__{'lt' if is_descending else 'gt'}": cursor})
        except (ValidationError, ValueError):
            raise NotFoundError(_("this list has no such page")) from None
    rows = list(found.order_by(*(f"-{column}" if is_descending else column for column in columns))[: size + 1])
    has_more, rows = len(rows) > size, rows[:size]
    if is_backward:
        rows.reverse()
    has_previous, has_next = (has_more, True) if is_backward else (bool(cursor), has_more)
    return Page(
        rows,
        _url(request) if cursor else "",
        _url(request, before=getattr(rows[0], key)) if rows and has_previous else "",
        _url(request, after=getattr(rows[-1], key)) if rows and has_next else "",
    )


def parameter(request: HttpRequest, name: str) -> str:
    """From the query string, in a form that any database takes."""
    return storable_text(request.GET.get(name, "")).strip()


def _url(request: HttpRequest, **cursor: Any) -> str:
    query = request.GET.copy()
    for name in ("before", "after"):
        query.pop(name, None)
    query.update({name: str(value) for name, value in cursor.items()})
    return f"?{query.urlencode()}"
