"""Inserts many runs that are nearly alike, if their job is still as the caller read it."""

import uuid
from collections.abc import Sequence
from functools import cache
from typing import Any, TypedDict

from pydantic_core import to_json

from steadybeat.ledger import sql
from steadybeat.ledger.models import Job, Run

_IS_CURRENT = f"""
    SELECT 1 FROM {Job._meta.db_table} WHERE id = %s AND version = %s AND created_at = %s AND retired_at IS NULL
"""
_OWN_TYPES = {
    "id": "uuid",
    "parameters": "text",
    "line": "bigint",
    "key": "text",
    "key_digest": "uuid",
    "holds_key": "boolean",
}
_SAME_AS_ID = ("task_id", "series")


class StaleJobError(Exception):
    """The job has changed since the caller read it. Nothing was enqueued."""


class NewRun(TypedDict, total=False):
    """The columns in which a run differs from the others."""

    id: uuid.UUID
    parameters: dict[str, Any] | None
    line: int | None
    key: str
    key_digest: uuid.UUID
    holds_key: bool


def insert(job: Job, template: Run, runs: Sequence[NewRun]) -> None:
    """A run is left out if another holds its key."""
    table = sql.table(Run)
    version = [job.pk, job.version, job.created_at]
    has_keys = not runs or "key" in runs[0]
    if table.is_postgres:
        shared = {column: value for column, value in vars(template).items() if value is not None and column != "_state"}
        # As text within the JSON, since PostgreSQL refuses to parse a NUL character.
        own = [run | {"parameters": run["parameters"] and to_json(run["parameters"]).decode()} for run in runs]
        if sql.execute_prepared(_statement(has_keys), [to_json(shared).decode(), to_json(own).decode(), *version]):
            return
    if not sql.fetch(_IS_CURRENT, version):
        raise StaleJobError
    if runs and not table.is_postgres:
        rows = [table.instance(vars(template) | run | dict.fromkeys(_SAME_AS_ID, run["id"])) for run in runs]
        table.insert(rows, skip_duplicates=has_keys)


@cache
def _statement(has_keys: bool) -> str:
    table = sql.table(Run)
    sources = {column: f"shared.{table.quote(column)}" for column in table.columns}
    sources |= {column: f"own.{table.quote(column)}" for column in _OWN_TYPES}
    sources |= dict.fromkeys(_SAME_AS_ID, "own.id")
    own = ", ".join(f"{table.quote(column)} {kind}" for column, kind in _OWN_TYPES.items())
    return f"""
        INSERT INTO {table.name} ({", ".join(map(table.quote, sources))})
        SELECT {", ".join(sources.values())}
        FROM json_populate_record(NULL::{table.name}, %s) shared, json_to_recordset(%s) own ({own})
        WHERE EXISTS ({_IS_CURRENT}) {"ON CONFLICT DO NOTHING" if has_keys else ""}
    """
