"""Reads any number of rows in bounded memory."""

from collections.abc import Iterator
from itertools import chain
from typing import TypeVar

from django.db.models import Model, QuerySet

from steadybeat.ledger.paging import key_of, read_page

PAGE = 500
M = TypeVar("M", bound=Model)


def in_pages(rows: QuerySet[M], order: str, *, size: int = PAGE) -> Iterator[M]:
    """Yields all rows, reading one page at a time. `order` must name a unique column.

    `QuerySet.iterator()` would not do: without server-side cursors, the driver loads every row into memory.
    """
    return chain.from_iterable(pages(rows, order, size=size))


def pages(rows: QuerySet[M], order: str, *, size: int = PAGE) -> Iterator[list[M]]:
    page, has_more = read_page(rows, order, size)
    yield page
    while has_more:
        page, has_more = read_page(rows, order, size, start=key_of(page[-1], order))
        yield page
