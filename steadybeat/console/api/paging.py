"""The parameters that lists share. A cursor is the key of a page's last row, in base64."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_right
from collections.abc import Callable
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import CharField, Model, QuerySet, TextField
from ninja import Schema
from ninja.errors import HttpError
from pydantic import Field

from steadybeat.console.api.inputs import Text
from steadybeat.executors.text import storable_text
from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, Scope
from steadybeat.ledger.paging import Unindexed, key_of, read_page

M = TypeVar("M", bound=Model)


class Paging(Schema):
    limit: int = Field(50, ge=1, le=200)
    cursor: str = Field("", max_length=2000, description="The `next_cursor` of the page before.")

    def take(self, rows: QuerySet[M] | Unindexed[M], order: str) -> tuple[list[M], str | None]:
        """The requested page and the cursor of the next one. See `read_page` for `order`."""
        start = self._decode_cursor(rows.model._meta.get_field(order.removeprefix("-"))) if self.cursor else None
        found, has_more = read_page(rows, order, self.limit, start=start)
        return found, _encode_cursor(key_of(found[-1], order)) if has_more else None

    def page(self, rows: QuerySet[M] | Unindexed[M], order: str, data_of: Callable[[M], Any]) -> dict[str, Any]:
        found, cursor = self.take(rows, order)
        return {"items": [data_of(row) for row in found], "next_cursor": cursor}

    def take_names(self, names: list[str]) -> tuple[list[str], str | None]:
        """As `take`, for sorted names that are in memory."""
        start = bisect_right(names, self._decode_cursor(TextField())) if self.cursor else 0
        found = names[start : start + self.limit]
        return found, _encode_cursor(found[-1]) if start + self.limit < len(names) else None

    def _decode_cursor(self, field: Any) -> Any:
        if isinstance(field, CharField):
            field = TextField()  # A stored name need not pass the column's validators, as "sso:ann" does not.
        try:
            return field.clean(storable_text(urlsafe_b64decode(self.cursor + "==").decode()), None)
        except (ValueError, ValidationError):
            raise HttpError(400, "the cursor is not one that this list gave out") from None


class OfJobs(Paging):
    """Narrows a list to some jobs."""

    job: Text = ""
    team: Text = Field("", description="Only of this team's jobs.")
    tag: Text = Field("", description="Only of the jobs that have this tag.")

    def within(self, visible: Scope) -> tuple[Scope, Job | None]:
        """What the list is of. Raises NotFoundError if `job` is not visible."""
        return visible.narrowed(team=self.team, tag=self.tag), queries.get_job(self.job, visible) if self.job else None


def _encode_cursor(key: Any) -> str:
    return urlsafe_b64encode(str(key).encode()).decode().rstrip("=")
