"""Streams the results of a run's parts to its `reduce`."""

import uuid
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from steadybeat.executors.outcome import Status
from steadybeat.executors.parts import PartResult
from steadybeat.ledger import database, spreading

PAGE = 250


def results_of(run_id: uuid.UUID) -> Generator[PartResult, None, None]:
    # Read on another thread, since Django refuses queries from an `async` reduce.
    with ThreadPoolExecutor(1, "steadybeat-results") as reader:
        try:
            after = None
            while True:
                read = partial(spreading.ended_parts, run_id, after, PAGE)
                page = reader.submit(database.persistently, read, purpose="read results").result()
                for part in page:
                    yield PartResult(
                        part.level,
                        Status(part.status),
                        part.output,
                        part.error or None,
                        part.item,
                        part.worker,
                    )
                if len(page) < PAGE:
                    return
                after = page[-1].id
        finally:
            reader.submit(database.close_own_connection)
