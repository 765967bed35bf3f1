"""`run.outputs`."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from steadybeat.executors.history import History

PAGE = 50
"""Outputs read in one query, for code that loops over them."""


class IncompleteOutputError(RuntimeError):
    """`run.outputs` was asked for the output of another job, which was cut when it was stored."""


class Outputs(Mapping[str, Any]):
    """Reads an output when it is first asked for, so that a step's cost does not grow with its ancestors."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._names: list[str] | None = None
        self._read: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if isinstance(output := self._lookup(name), Exception):
            raise copy.copy(output)
        return output

    def __contains__(self, name: object) -> bool:
        return not isinstance(self._lookup(name), KeyError)

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed())

    def __len__(self) -> int:
        return len(self._listed())

    def __repr__(self) -> str:
        return "<run.outputs; dict(run.outputs) reads them all>"

    def _listed(self) -> list[str]:
        if self._names is None:
            self._names = self._history.output_names()
        return self._names

    def _lookup(self, name: object) -> Any:
        if not isinstance(name, str):
            return KeyError(f"run.outputs takes the name of a step, not {type(name).__name__}")
        if name not in self._read:
            listed = self._names or []
            page = listed[listed.index(name) :][:PAGE] if name in listed else [name]
            # A copy, since the parts of a run in the testing kit share their history.
            self._read = copy.deepcopy(self._history.outputs(page)) | self._read
        return self._read[name]
