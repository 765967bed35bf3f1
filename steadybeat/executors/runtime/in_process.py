"""Takes a run through the same steps as a worker does, here and now, with no database or broker."""

import copy
import json
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from steadybeat.executors.context import RunContext, Shard, key_of_slot
from steadybeat.executors.contract import NO_HOOKS, Executor, Hooks
from steadybeat.executors.jobs.policy import Retry
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.runtime import shards
from steadybeat.executors.runtime.part_keys import KeyedItem, keyed
from steadybeat.executors.runtime.parts import PART_LIMIT, MapError, PartResult, encoded_items, gathered
from steadybeat.executors.runtime.runner import Runner

ATTEMPT_LIMIT = 100
"""Unlimited retries end here, or a test of a body that always fails would not."""
WORKER = "in-process"


@dataclass(frozen=True)
class RunResult:
    status: Status
    output: Any
    reason: str
    """One line on why it did not succeed."""
    error: str
    """The whole error, with its traceback."""
    exception: BaseException | None = field(repr=False)
    notes: list[str]
    progress: dict[str, Any] | None
    """The last `done`, `total` and `message`."""
    levels: list[dict[str, Any]]
    """For each level of parts, its `name` and how many `succeeded` and `failed` of the `total`."""
    parts: list[PartResult] = field(repr=False)
    attempt: int


def attempts(
    executor: type[Executor],
    spec: JobSpec,
    hooks: Hooks,
    slot: datetime,
    first: int = 1,
    last_success_at: datetime | None = None,
) -> Iterator[RunResult]:
    """The attempts that the job's retry policy gives one slot. Each runs when it is asked for."""
    for attempt in count(first):
        result = _Run(executor, spec, hooks, slot, attempt, last_success_at).execute()
        yield result
        if not _is_retried(spec.retry, result.status, attempt):
            return


def _is_retried(retry: Retry, status: Status, attempt: int) -> bool:
    return status is Status.FAILED and attempt < ATTEMPT_LIMIT and retry.wait_after(attempt) is not None


class _Part(NamedTuple):
    level: str
    depth: int
    item_json: str
    key: uuid.UUID


@dataclass
class _Host:
    """Of one step: the body, an attempt of a part, or reduce."""

    run: "_Run"
    part: _Part | None = None
    mapped: list[tuple[str, list[str]]] | None = None
    cancelled: bool = False

    @property
    def idempotency_key(self) -> str:
        return str(self.part.key) if self.part else key_of_slot(self.run.spec.name, self.run.slot)

    @property
    def _depth_of_parts(self) -> int:
        return self.part.depth + 1 if self.part else 1

    def note(self, text: str, level: int) -> None:
        self.run.notes.append(text)

    def progress(self, done: float, total: float | None, message: str) -> None:
        if not self.part:
            self.run.progress = {"done": done, "total": total, "message": message}

    def map(self, level: str, items: Iterable[Any]) -> int:
        if self.mapped is None:
            raise MapError("run.map works in an executor's body and its parts, not in reduce or a callback")
        room = PART_LIMIT - self.run.totals.total() - sum(len(texts) for _, texts in self.mapped)
        texts = list(encoded_items(self.run.executor, level, items, depth=self._depth_of_parts, room=room))
        self.mapped.append((level, texts))
        return len(texts)

    def mapping(self, body: Callable[[], Outcome]) -> Outcome:
        """What a body maps counts only if it succeeds."""
        self.mapped = []
        outcome = body()
        mapped, self.mapped = self.mapped, None
        if mapped and outcome.status is Status.SUCCEEDED:
            self.run.totals.update({level: 0 for level, _ in mapped})
            items = ((level, json.loads(text)) for level, texts in mapped for text in texts)
            self.run.add_parts(self._depth_of_parts, keyed(self.idempotency_key, self._depth_of_parts, items))
        return outcome


@dataclass
class _Run:
    executor: type[Executor]
    spec: JobSpec
    hooks: Hooks
    slot: datetime
    attempt: int
    last_success_at: datetime | None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    notes: list[str] = field(default_factory=list)
    progress: dict[str, Any] | None = None
    totals: Counter[str] = field(default_factory=Counter)
    waiting: deque[_Part] = field(default_factory=deque)
    results: list[PartResult] = field(default_factory=list)

    def execute(self) -> RunResult:
        host = _Host(self)
        runner = self._runner(host, self.attempt, self.hooks)
        if refusal := runner.begin(self.executor):
            outcome = refusal
        elif shards.are_used_by(self.spec):
            outcome = self._add_shards(host.idempotency_key)
        else:
            outcome = host.mapping(lambda: runner.execute(self.executor))
        if self.totals:
            while self.waiting:
                self.results.append(self._execute_part(self.waiting.popleft()))
            # On a cluster, another process takes over here.
            runner = self._runner(host, self.attempt, self.hooks)
            outcome = self._reduce(runner, outcome.output)
        runner.end(outcome)
        return RunResult(
            **vars(outcome),
            notes=self.notes,
            progress=self.progress,
            levels=self._levels(),
            parts=self.results,
            attempt=self.attempt,
        )

    def add_parts(self, depth: int, items: Iterable[KeyedItem]) -> None:
        for level, item, key in items:
            self.totals[level] += 1
            self.waiting.append(_Part(level, depth, json.dumps(item), key))

    def _runner(self, host: _Host, attempt: int, hooks: Hooks = NO_HOOKS, shard: Shard | None = None) -> Runner:
        context = RunContext(
            id=self.id,
            job_name=self.spec.name,
            settings=copy.deepcopy(self.spec.settings),
            scheduled_for=self.slot.astimezone(self.spec.timetable.zone),
            attempt=attempt,
            last_success_at=self.last_success_at,
            shard=shard,
            host=host,
        )
        return Runner(context, hooks)

    def _add_shards(self, run_key: str) -> Outcome:
        level = shards.SHARDS if self.spec.shards else shards.WORKERS
        self.add_parts(0, shards.keyed_items(run_key, level, self.spec.shards or [WORKER]))
        return Outcome(Status.SUCCEEDED)

    def _execute_part(self, part: _Part) -> PartResult:
        for attempt in count(1):
            outcome = self._attempt_part(part, attempt)
            if not _is_retried(self.spec.parts.retry, outcome.status, attempt):
                break
        error, item = outcome.error or outcome.reason or None, json.loads(part.item_json)
        return PartResult(part.level, outcome.status, outcome.output, error, item, WORKER, part.depth)

    def _attempt_part(self, part: _Part, attempt: int) -> Outcome:
        host, item = _Host(self, part), json.loads(part.item_json)
        runner = self._runner(host, attempt, shard=None if part.depth else Shard(**item))
        refusal = runner.prepare(self.executor)
        return refusal or host.mapping(lambda: runner.execute_part(self.executor, part.level, item))

    def _reduce(self, runner: Runner, output: Any) -> Outcome:
        reduced = runner.reduce(self.executor, self.spec, self.results, output)
        failures = (result for result in self.results if result.status is Status.FAILED)
        first_error = next((f'The first part to fail, in "{part.level}":\n{part.error}' for part in failures), "")
        return gathered(reduced, self._levels(), first_error).storable()

    def _levels(self) -> list[dict[str, Any]]:
        ended = Counter((result.level, result.status) for result in self.results)
        return [
            {
                "name": level,
                "total": total,
                "succeeded": ended[level, Status.SUCCEEDED],
                "failed": ended[level, Status.FAILED],
            }
            for level, total in self.totals.items()
        ]
