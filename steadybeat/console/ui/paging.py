"""One page of a list, with the links to the first, previous and next page."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _

from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.paging import InvalidKeyError, Unindexed, key_of, read_page
from steadybeat.ledger.search.positions import Found, Position

M = TypeVar("M", bound=Model)
T = TypeVar("T")
PAGE_SIZE = 50


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: list[T]
    first_url: str
    previous_url: str
    next_url: str
    timed_out: bool = False
    searched_to: datetime | None = None


def page_of(
    request: HttpRequest, found: QuerySet[M] | Unindexed[M], order: str = "-id", size: int = PAGE_SIZE
) -> Page[M]:
    """The page that the request's `before` or `after` parameter asks for. See `read_page` for `order`."""
    backward = bool(request.GET.get("before"))
    start = parameter(request, "before" if backward else "after")
    try:
        rows, has_more = read_page(found, order, size, start=start or None, backward=backward)
    except InvalidKeyError:
        raise NotFoundError(_("this list has no such page")) from None
    has_previous = has_more if backward else bool(start)
    has_next = backward or has_more
    return Page(
        rows,
        _url(request) if start else "",
        _url(request, before=key_of(rows[0], order)) if rows and has_previous else "",
        _url(request, after=key_of(rows[-1], order)) if rows and has_next else "",
    )


def page_of_search(request: HttpRequest, search: Callable[[int, Position | None], Found[T]]) -> Page[T]:
    """`search` takes a count and where to start. It goes only forward, so there is no link to the previous page."""
    start = parameter(request, "after")
    try:
        found = search(PAGE_SIZE, Position.parse(start) if start else None)
    except InvalidKeyError:
        raise NotFoundError(_("this list has no such page")) from None
    next_url = _url(request, after=found.rest) if found.rest else ""
    return Page(found.items, _url(request) if start else "", "", next_url, found.timed_out, found.searched_to)


def page_of_list(request: HttpRequest, found: list[T]) -> Page[T]:
    """For a list that is in memory. `after` counts the rows to leave out."""
    text = parameter(request, "after")
    start = int(text) if text.isdecimal() and len(text) < 10 and int(text) < len(found) else 0
    end = start + PAGE_SIZE
    return Page(
        found[start:end],
        _url(request) if start else "",
        _url(request, after=max(start - PAGE_SIZE, 0)) if start else "",
        _url(request, after=end) if end < len(found) else "",
    )


def parameter(request: HttpRequest, name: str) -> str:
    """A query parameter, without the characters that a database would reject."""
    return storable_text(request.GET.get(name, "")).strip()


def _url(request: HttpRequest, **cursor: Any) -> str:
    query = request.GET.copy()
    for name in ("before", "after"):
        query.pop(name, None)
    query.update({name: str(value) for name, value in cursor.items()})
    return f"?{query.urlencode()}"
