"""Streams the results of a run's parts to its `reduce`."""

import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakSet

from steadybeat.executors.outcome import Status
from steadybeat.executors.runtime.parts import PartResult
from steadybeat.ledger.db import database
from steadybeat.ledger.runs import spreading

PAGE = 250


class Results:
    """Each iteration reads them afresh: a second pass over a mere generator would silently find none."""

    def __init__(self, run_id: uuid.UUID) -> None:
        self._run_id = run_id
        self._passes: WeakSet[Generator[PartResult, None, None]] = WeakSet()

    def __iter__(self) -> Iterator[PartResult]:
        self._passes.add(reading := _read(self._run_id))
        return reading

    def close(self) -> None:
        for reading in list(self._passes):
            reading.close()


def _read(run_id: uuid.UUID) -> Generator[PartResult, None, None]:
    # Read on another thread, since Django refuses queries from an `async` reduce.
    with ThreadPoolExecutor(1, "steadybeat-results") as reader:
        try:
            after = None
            while True:
                read = partial(spreading.ended_parts, run_id, after, PAGE)
                page = reader.submit(database.with_retries, read, purpose="read results").result()
                for part in page:
                    yield PartResult(
                        part.level,
                        Status(part.status),
                        part.output,
                        part.error or None,
                        part.item,
                        part.worker,
                        part.depth,
                    )
                if len(page) < PAGE:
                    return
                after = page[-1].id
        finally:
            reader.submit(database.close_own_connection)
