"""Gives a test's outputs and checkpoints the form that they would have in the ledger."""

from collections.abc import Mapping
from typing import Any

from steadybeat.executors.outcome import NotWholeError, whole_value


def as_stored(kind: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    stored = {}
    for name, value in (given or {}).items():
        try:
            stored[name] = whole_value(value)
        except NotWholeError as problem:
            raise ValueError(f'the {kind} "{name}" {problem}') from None
    return stored
