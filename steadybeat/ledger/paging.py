"""Keyset paging. Each page starts from a key in an index, so the last page is as cheap as the first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import Model, OrderBy, QuerySet
from django.db.models.functions import Coalesce

from steadybeat.ledger.models import Scope

M = TypeVar("M", bound=Model)
NEARBY = 2000


class InvalidKeyError(Exception):
    """The key to start from is not a value of the column."""


@dataclass(frozen=True)
class Unindexed(Generic[M]):
    """A list that no index has in order."""

    model: type[M]
    candidates: Callable[[Any, bool, int], QuerySet[M]]
    """Given the key to start from, whether keys descend and a count, it selects at least that many next rows."""


def read_page(
    rows: QuerySet[M] | Unindexed[M], order: str, size: int, *, start: Any = None, backward: bool = False
) -> tuple[list[M], bool]:
    """Up to `size` rows after the key `start`, or before it if `backward`, and whether more lie in that direction.

    `order` names a unique column, such as "name" or "-id", and the rows come in that order either way. It replaces the
    queryset's last sort column. Earlier sort columns must have the same value in every row. They are kept because they
    select an index: see `queries.runs_of`.
    """
    key = order.removeprefix("-")
    is_descending = order.startswith("-") != backward
    if isinstance(rows, Unindexed):
        rows = rows.candidates(start, is_descending, size + 1)
    rows = beyond(rows, key, start, is_descending)
    columns = [*(str(column).removeprefix("-") for column in rows.query.order_by[:-1]), key]
    found = list(rows.order_by(*(f"-{column}" if is_descending else column for column in columns))[: size + 1])
    page = found[:size]
    return page[::-1] if backward else page, len(found) > size


def in_scope(scope: Scope, rows: QuerySet[M]) -> QuerySet[M] | Unindexed[M]:
    """As `scope.filter`, for paging by id through a long list, however rare or common the scope's rows are in it."""

    def candidates(start: Any, is_descending: bool, count: int) -> QuerySet[M]:
        ids = among_the_next(scope.sift(rows), NEARBY, start, is_descending, count)
        if ids is None:
            # Sorting by an expression keeps the database off the primary key, so that it starts from the jobs.
            order = OrderBy(Coalesce("id", "id"), descending=is_descending)
            own = beyond(scope.filter(rows), "id", start, is_descending).order_by(order)
            ids = list(own.values_list("id", flat=True)[:count])
        return rows.filter(pk__in=ids)

    return rows if scope.is_everything else Unindexed(rows.model, candidates)


def searched(rows: QuerySet[M], key: str) -> Unindexed[M]:
    """For paging through rows that may be rare. To read a whole table in an index's order takes far longer."""

    def candidates(start: Any, is_descending: bool, count: int) -> QuerySet[M]:
        ids = among_the_next(rows, NEARBY, start, is_descending, count, key)
        if ids is None:
            # An expression keeps the database off the index.
            further = beyond(rows.alias(place=Coalesce(key, key)), "place", start, is_descending)
            ids = list(further.order_by("-place" if is_descending else "place").values_list("id", flat=True)[:count])
        return rows.filter(pk__in=ids)

    return Unindexed(rows.model, candidates)


def among_the_next(
    wanted: QuerySet[M], nearby: int, start: Any, is_descending: bool, count: int, key: str = "id"
) -> list[Any] | None:
    """The next `count` ids of `wanted`, or None if they are not all among the table's next `nearby` rows."""
    order = f"-{key}" if is_descending else key
    every_row = beyond(wanted.model._base_manager.order_by(order), key, start, is_descending)
    end = next(iter(every_row.values_list(key, flat=True)[nearby : nearby + 1]), None)
    found = beyond(beyond(wanted, key, start, is_descending), key, end, not is_descending)
    ids = list(found.order_by(order).values_list("id", flat=True)[:count])
    return ids if len(ids) == count or end is None else None


def beyond(rows: QuerySet[M], key: str, start: Any, is_descending: bool) -> QuerySet[M]:
    try:
        return rows if start is None else rows.filter(**{f"{key}__{'lt' if is_descending else 'gt'}": start})
    except (ValidationError, ValueError):
        raise InvalidKeyError(start) from None


def key_of(row: Model, order: str) -> Any:
    return getattr(row, order.removeprefix("-"))
