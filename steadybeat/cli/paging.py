"""Reads any number of rows in bounded memory."""

from collections.abc import Iterator
from typing import TypeVar

from django.db.models import Model, QuerySet

PAGE = 500
M = TypeVar("M", bound=Model)


def in_pages(rows: QuerySet[M], order: str, *, size: int = PAGE) -> Iterator[M]:
    """`order` names a unique column. Not `iterator()`: without server-side cursors, the driver holds every row."""
    column = order.removeprefix("-")
    beyond = f"{column}__gt" if column == order else f"{column}__lt"
    # Only the last sort key is replaced: `history.runs_of` needs its first to stay on its index.
    rest = rows = rows.order_by(*rows.query.order_by[:-1], order)
    while True:
        page = list(rest[:size])
        yield from page
        if len(page) < size:
            return
        rest = rows.filter(**{beyond: getattr(page[-1], column)})
