"""Buffers the items that a body passes to `run.map`, so that a body that then fails creates no parts."""

import json
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from steadybeat.executors.context import Level
from steadybeat.executors.contract import Executor
from steadybeat.executors.runtime.part_keys import KeyedItem, keyed
from steadybeat.executors.runtime.parts import PART_LIMIT, MapError, encoded_items, level_name

IN_MEMORY_BYTES = 1024 * 1024
"""A larger buffer moves to a temporary file."""


class PartBuffer:
    counts: Mapping[str, int] = {}
    """Items by level, in the order of mapping. A level that was mapped over no items has a count of 0."""
    _file: IO[bytes] | None = None
    _is_sealed = False

    def __init__(self, executor: type[Executor], *, depth: int, existing_parts: int) -> None:
        """`depth` is that of the new parts. The run's `existing_parts` count towards its limit."""
        self.depth = depth
        self._executor = executor
        self._capacity = PART_LIMIT - existing_parts
        self._lock = threading.RLock()

    def add(self, method: Level, items: Iterable[Any]) -> int:
        """Add all of the items and return their number. If one is invalid or the iterable raises, add none."""
        level = level_name(self._executor, method)
        with self._lock:
            if self._is_sealed:
                raise MapError(f'cannot map "{level}" after the body has returned')
            self._file = self._file or tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 - outlives this call
            start = self._file.tell()
            counts_before = self.counts
            count = 0
            room = self._capacity - sum(self.counts.values())
            try:
                for text in encoded_items(self._executor, level, items, depth=self.depth, room=room):
                    self._file.write(f"[{json.dumps(level)},{text}]\n".encode())
                    count += 1
            except BaseException:
                self._file.truncate(self._file.seek(start))
                # The iterable may have called `run.map` itself, and those items were just truncated too.
                # If they stayed counted, the run would wait forever for parts that do not exist.
                self.counts = counts_before
                raise
            self.counts = {**self.counts, level: self.counts.get(level, 0) + count}
            return count

    def seal(self) -> None:
        """Refuse any further items."""
        with self._lock:  # A thread that the body did not join may be in the middle of `add`.
            self._is_sealed = True

    def keyed_items(self, parent_key: str) -> Iterator[KeyedItem]:
        """Read the items back with their idempotency keys. `parent_key` is that of the run or part that mapped them."""
        self.seal()
        if self._file:
            self._file.seek(0)
            yield from keyed(parent_key, self.depth, map(json.loads, self._file))

    def close(self) -> None:
        if self._file:
            self._file.close()
