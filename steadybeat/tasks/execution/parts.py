"""Holds what a body maps until it has succeeded, so that a body that fails leaves no parts behind."""

import json
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import IO, Any
from weakref import WeakSet

from steadybeat.executors.contract import Executor
from steadybeat.executors.outcome import Status
from steadybeat.executors.runtime import shards
from steadybeat.executors.runtime.part_keys import keyed
from steadybeat.executors.runtime.parts import PART_LIMIT, MapError, PartResult, encoded_items
from steadybeat.ledger import nodes, pace
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Node
from steadybeat.ledger.runs import spreading
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.runs.spreading import NewPart

IN_MEMORY_BYTES = 1024 * 1024
BATCH = 500
PAGE = 250


class PartBuffer:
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


def shard_batches(claim: Claim) -> Iterator[list[NewPart]]:
    run_key = claim.run.idempotency_key(claim.job)
    if claim.job.policy.shards:
        keyed = shards.keyed_items(run_key, shards.SHARDS, claim.job.policy.shards)
        parts = [NewPart(level, 0, item, key) for level, item, key in keyed]
    else:
        workers = _addressees(claim)
        keyed = shards.keyed_items(run_key, shards.WORKERS, [node.name for node in workers])
        parts = [
            NewPart(level, 0, item, key, node.pk, node.own_queue)
            for node, (level, item, key) in zip(workers, keyed, strict=True)
        ]
    return (parts[at : at + BATCH] for at in range(0, len(parts), BATCH))


def _addressees(claim: Claim) -> list[Node]:
    if not database.with_retries(lambda: nodes.database_has_been_steady(database.now()), purpose="list the workers"):
        # Just after an outage, every worker looks dead until its next heartbeat.
        time.sleep(2 * pace.heartbeat().total_seconds())
    # With no part at all, the run would succeed without having run anywhere.
    return database.with_retries(lambda: _live_workers(claim.job) or [_claimant(claim)], purpose="list the workers")


def _live_workers(job: Job) -> list[Node]:
    """Of a job with a queue, those that serve it."""
    queue = job.policy.queue
    live = nodes.taking_work(database.now()).order_by("name", "started_at")
    # A worker that was killed and restarted still has its former life on record.
    return list({node.name: node for node in live if not queue or queue in node.queues}.values())


def _claimant(claim: Claim) -> Node:
    """The worker that has taken the run. If the ledger does not know it, its part is lost and fails the run."""
    return nodes.worker_named(claim.run.worker) or Node(name=claim.run.worker)


class PartResults:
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
