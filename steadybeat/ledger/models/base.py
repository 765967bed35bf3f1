"""What all of the ledger's tables share."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

from django.db import models

from steadybeat.ledger.db import database

M = TypeVar("M", bound=models.Model)


class PrimaryManager(models.Manager[M]):
    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().using(self._db or database.alias())


class Row(models.Model):
    """A row that is read and written on the ledger's connection, whatever routers the project has."""

    objects: ClassVar[PrimaryManager[Self]] = PrimaryManager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions = ()

    def save(self, **options: Any) -> None:
        options["using"] = database.alias()
        super().save(**options)

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        return super().delete(database.alias(), keep_parents)

    def refresh_from_db(
        self, using: str | None = None, fields: Iterable[str] | None = None, from_queryset: Any = None
    ) -> None:
        super().refresh_from_db(database.alias(), fields, from_queryset)
