"""Holds what a body maps until it has succeeded, so that a body that fails leaves no parts behind."""

import json
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

from steadybeat.executors.contract import Executor
from steadybeat.executors.runtime.part_keys import keyed
from steadybeat.executors.runtime.parts import PART_LIMIT, MapError, encoded_items
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.runs.spreading import NewPart

IN_MEMORY_BYTES = 1024 * 1024
BATCH = 500


class Spool:
    def __init__(self, executor: type[Executor], claim: Claim) -> None:
        self.counts: Counter[str] = Counter()
        """By level, in the order of mapping. A level that was given no items counts too."""
        self._executor = executor
        self._depth = claim.part.depth + 1 if claim.part else 1
        self._room = PART_LIMIT - sum(level["total"] for level in claim.run.levels or [])
        self._file: IO[bytes] | None = None
        self._lock = threading.RLock()
        self._is_sealed = False

    def add(self, level: str, items: Iterable[Any]) -> int:
        """All of the items or, if one is refused or the iterable raises, none."""
        with self._lock:
            if self._is_sealed:
                raise MapError(f'cannot map "{level}" after the body has returned')
            self._file = self._file or tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 - outlives this call
            start, counts_before, count = self._file.tell(), self.counts.copy(), 0
            room = self._room - self.counts.total()
            try:
                for text in encoded_items(self._executor, level, items, depth=self._depth, room=room):
                    self._file.write(f"[{json.dumps(level)},{text}]\n".encode())
                    count += 1
            except BaseException:
                self._file.truncate(self._file.seek(start))
                # The iterable may have mapped too. A run would wait for ever for parts that are only counted.
                self.counts = counts_before
                raise
            self.counts[level] += count
            return count

    def seal(self) -> None:
        with self._lock:  # A thread that the body did not wait for may be in the middle of mapping.
            self._is_sealed = True

    def batches(self, parent_key: str) -> Iterator[list[NewPart]]:
        self.seal()
        if self._file:
            self._file.seek(0)
            items = keyed(parent_key, self._depth, map(json.loads, self._file))
            while batch := list(islice(items, BATCH)):
                yield [NewPart(level, self._depth, item, key) for level, item, key in batch]

    def close(self) -> None:
        if self._file:
            self._file.close()
