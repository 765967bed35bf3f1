"""Columns and indexes that behave alike on every database."""

import json
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

if TYPE_CHECKING:
    _AnyField = models.Field[Any, Any]
    _TextField = models.CharField[Any, Any]
else:
    _AnyField = models.Field
    _TextField = models.CharField

_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


def decode_json(text: str) -> Any:
    """For text that the ledger wrote. `json.loads` takes twice as long, to allow for spaces around the value."""
    return _decode(text)[0]


class JsonText(_AnyField):
    """JSON that reads back exactly as written. Native columns reorder keys, round numbers or limit depth."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else _encode(value)

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)


class TextTuple(JsonText):
    """Reads back as a tuple, as the job model has it. None stands for the empty one."""

    def get_prep_value(self, value: Any) -> str | None:
        return super().get_prep_value(value or None)

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return tuple(json.loads(value)) if value else ()


class ExactName(_TextField):
    """Text that is compared exactly. MySQL's default collation ignores case and accents."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str | None:
        column = super().db_type(connection)
        return f"{column} CHARACTER SET utf8mb4 COLLATE utf8mb4_bin" if connection.vendor == "mysql" else column


class PartialIndex(models.Index):
    """Holds only the rows that meet `where`. MySQL indexes all rows, and only it needs the field named by `omit`."""

    def __init__(self, *, fields: list[str], name: str, where: models.Q, omit: str = "") -> None:
        super().__init__(fields=fields, name=name)
        self.where = where
        self.omit = omit

    def deconstruct(self) -> Any:
        path, arguments, options = super().deconstruct()
        return path, arguments, options | {"where": self.where, "omit": self.omit}

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **options: Any) -> Any:
        if not schema_editor.connection.features.supports_partial_indexes:
            return super().create_sql(model, schema_editor, using, **options)
        fields = [field for field in self.fields if field != self.omit]
        index = models.Index(fields=fields, name=self.name, condition=self.where)
        return index.create_sql(model, schema_editor, using, **options)


class SparseIndex(models.Index):
    """Leaves out the rows in which a field is null, by default the first. MySQL cannot, and gets an ordinary index."""

    def __init__(self, *, fields: list[str], name: str, unless_null: str = "") -> None:
        super().__init__(fields=fields, name=name)
        self.unless_null = unless_null

    def deconstruct(self) -> Any:
        path, arguments, options = super().deconstruct()
        return path, arguments, options | ({"unless_null": self.unless_null} if self.unless_null else {})

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **options: Any) -> Any:
        condition = models.Q(**{f"{self.unless_null or self.fields[0]}__isnull": False})
        is_partial = schema_editor.connection.features.supports_partial_indexes
        index = models.Index(fields=self.fields, name=self.name, condition=condition if is_partial else None)
        return index.create_sql(model, schema_editor, using, **options)


class SparseUniqueIndex(SparseIndex):
    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **options: Any) -> Any:
        statement = super().create_sql(model, schema_editor, using, **options)
        statement.template = statement.template.replace("CREATE INDEX", "CREATE UNIQUE INDEX", 1)
        return statement
