"""Cursor paging: each page goes on from a key in an index, so the last costs as little as the first."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from ninja import Schema
from ninja.errors import HttpError
from pydantic import Field

from steadybeat.executors.text import storable_text

M = TypeVar("M", bound=Model)


class Paging(Schema):
    limit: int = Field(50, ge=1, le=200)
    cursor: str = Field("", max_length=2000, description="The `next_cursor` of the page before.")

    def take(self, rows: QuerySet[M], order: str) -> tuple[list[M], str | None]:
        """A page in the order of one unique column, and the next cursor. Leading sort columns must be constant."""
        column = order.removeprefix("-")
        if self.cursor:
            comparison = "gt" if order == column else "lt"
            rows = rows.filter(**{f"{column}__{comparison}": self._key(rows.model._meta.get_field(column))})
        found = list(rows.order_by(*rows.query.order_by[:-1], order)[: self.limit + 1])
        if len(found) <= self.limit:
            return found, None
        last = str(getattr(found[self.limit - 1], column))
        return found[: self.limit], urlsafe_b64encode(last.encode()).decode().rstrip("=")

    def page(self, rows: QuerySet[M], order: str, data_of: Callable[[M], Any]) -> dict[str, Any]:
        found, cursor = self.take(rows, order)
        return {"items": [data_of(row) for row in found], "next_cursor": cursor}

    def _key(self, field: Any) -> Any:
        try:
            return field.clean(storable_text(urlsafe_b64decode(self.cursor + "==").decode()), None)
        except (ValueError, ValidationError):
            raise HttpError(400, "the cursor is not one that this list gave out") from None
