"""Statements for psycopg 3. Each has its own cursor, which would look up its adapters anew for another statement."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

Params = Sequence[Any] | dict[str, Any]
Statement = Callable[[Params], Any]

_PLACEHOLDER = re.compile(r"%(?:\((\w+)\))?s|%%")


def are_supported(session: Any) -> bool:
    psycopg = sys.modules.get("psycopg")
    return bool(psycopg and hasattr(psycopg, "RawCursor") and isinstance(session, psycopg.Connection))


def on(session: Any, sql: str) -> Statement:
    query, keys = _numbered(sql)
    cursor = sys.modules["psycopg"].RawCursor(session)

    def execute(params: Any) -> Any:
        # `str` gives the value of a choice, which psycopg would send by its name.
        values = [str(value) if isinstance(value := params[key], str) else value for key in keys]
        return cursor.execute(query, values, binary=True)

    return execute


def always_prepared_on(session: Any, sql: str) -> Statement:
    """For a project's connection. Django switches preparing off, and that stays so for the project's own queries."""
    statement = on(session, sql)

    def execute(params: Params) -> Any:
        threshold = session.prepare_threshold
        session.prepare_threshold = 0
        try:
            return statement(params)
        finally:
            session.prepare_threshold = threshold

    return execute


@lru_cache(256)
def _numbered(sql: str) -> tuple[bytes, list[str | int]]:
    """With `$1` and so on, and the key of each. psycopg would parse a statement of over 4 KB at each call."""
    numbers: dict[str | int, int] = {}

    def replace(match: re.Match[str]) -> str:
        return "%" if match[0] == "%%" else f"${numbers.setdefault(match[1] or len(numbers), len(numbers) + 1)}"

    return _PLACEHOLDER.sub(replace, sql).encode(), list(numbers)
