"""Executes a run in the calling process, with no database or broker: the engine of `steadybeat.testing`.

`Runner` decides the steps, as it does in a worker. This module stands in for the ledger, which stores, queues and
retries the parts.
"""

import copy
import json
import uuid
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync

from steadybeat.executors.context import RunContext, Shard, key_of_slot
from steadybeat.executors.contract import NO_HOOKS, Executor, Hooks, blocking_await, wait_for
from steadybeat.executors.history import GivenHistory, History
from steadybeat.executors.jobs.parameters import Parameters, checked, overlaid
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.run_policy import Retry
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.executors.runtime import printing, shards
from steadybeat.executors.runtime.host import RunnerHost
from steadybeat.executors.runtime.part_buffer import PartBuffer
from steadybeat.executors.runtime.part_keys import KeyedItem
from steadybeat.executors.runtime.parts import EndedParts, PartResult, first_failure
from steadybeat.executors.runtime.runner import NewParts, Runner, StepResult
from steadybeat.executors.text import storable_text

ATTEMPT_LIMIT = 100
"""Caps unlimited retries, so that a test of a body that always fails still ends."""
WORKER = "in-process"


@dataclass(frozen=True)
class RunResult:
    """How one attempt of a run ended, with everything that a worker would have recorded about it."""

    status: Status
    """`"succeeded"`, `"failed"`, or `"skipped"` if a task's condition was false. Compares equal to these strings.

    A workflow or a step may have any status of a run.
    """
    output: Any
    """The return value of the body or of `reduce`, as it would be stored: JSON data, with secrets masked."""
    reason: str
    """One line on why the run did not succeed. Empty if it did."""
    error: str
    """The whole error, with its traceback. Empty if there was none."""
    exception: BaseException | None = field(repr=False)
    """The exception that failed the body, a `before` callback or `reduce`, if one did. For parts, see `parts`."""
    notes: list[str]
    """The run's log in order: calls of `run.note`, what was printed, and the `logging` records that were let pass."""
    progress: dict[str, Any] | None
    """The `done`, `total` and `message` of the last call of `run.progress`, or None. Calls by parts are ignored."""
    levels: list[dict[str, Any]]
    """For each level of parts, its `name` and how many `succeeded` and `failed` of the `total`."""
    parts: list[PartResult] = field(repr=False)
    """The results that `reduce` receives. Each has `level`, `status`, `output`, `error`, `item`, `worker`, `depth`."""
    attempt: int
    """The number of this attempt, from 1."""
    job: str = ""
    """The name of the run's job."""


def attempts(
    executor: type[Executor],
    spec: JobSpec,
    hooks: Hooks,
    slot: datetime,
    first: int = 1,
    history: History | None = None,
    parameters: Parameters | None = None,
    *,
    is_step: bool = False,
) -> Iterator[RunResult]:
    """Execute a slot, and retry it as the job's policy says. Each attempt runs when the iterator is advanced."""
    code = None if spec.executor.startswith(CELERY_PREFIX) else executor
    given = {} if parameters is None else checked(spec.name, spec.executor, spec.settings, parameters, code)
    merged = overlaid(spec.executor, spec.settings, given)
    history = history or GivenHistory()
    for number in count(first):
        attempt = Attempt(
            executor=executor,
            policy=spec,
            hooks=hooks,
            job_name=spec.name,
            settings=spec.settings,
            parameters={name: merged[name] for name in given},
            scheduled_for=slot.astimezone(spec.timetable.zone),
            number=number,
            history=history,
            idempotency_key=key_of_slot(spec.name, slot),
            is_step=is_step,
        )
        outcome = attempt.execute()
        yield attempt.result(outcome)
        if not _is_retried(spec.retry, outcome.status, number):
            return


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Surrounds user code that a test executes."""
    token = blocking_await.set(_await_through_asgiref)
    try:
        with printing.wrapped_streams():
            yield
    finally:
        blocking_await.reset(token)


def _await_through_asgiref(awaitable: Awaitable[Any]) -> Any:
    """Django's async queries then come back to this thread, whose connection has the test's rows."""
    return async_to_sync(wait_for)(awaitable)


def _is_retried(retry: Retry, status: Status, attempt: int) -> bool:
    return status is Status.FAILED and attempt < ATTEMPT_LIMIT and retry.wait_after(attempt) is not None


class _Part(NamedTuple):
    level: str
    depth: int
    item_json: str
    key: uuid.UUID


@dataclass
class _Host(RunnerHost):
    """The host of one step: the body, one attempt of a part, or reduce."""

    run: "Attempt"
    part: _Part | None = None
    cancelled: bool = False

    @property
    def claim(self) -> object:
        return self.run.claim

    @property
    def idempotency_key(self) -> str:
        return str(self.part.key) if self.part else self.run.idempotency_key

    @property
    def history(self) -> History:
        return self.run.history

    @property
    def is_step(self) -> bool:
        return self.run.is_step

    def note(self, text: str, level: int, *, is_printed: bool = False) -> None:
        self.run.log.append((level, storable_text(text)))

    def interruptible(self) -> AbstractContextManager[object]:
        return self.run.around_user_code()

    def progress(self, done: float, total: float | None, message: str) -> None:
        if not self.part:
            self.run.progress = {"done": done, "total": total, "message": message}


@dataclass(frozen=True)
class PartResults:
    """Only iterable, as in a worker, so that a `reduce` which calls `len` or takes an index fails its test too."""

    _results: list[PartResult]

    def __iter__(self) -> Iterator[PartResult]:
        return iter(self._results)


@dataclass(kw_only=True)
class Attempt:
    """One attempt of a run, with its parts and its reduce step."""

    executor: type[Executor]
    policy: Policy
    hooks: Hooks
    job_name: str
    settings: dict[str, Any]
    parameters: dict[str, Any]
    scheduled_for: datetime
    number: int
    history: History
    idempotency_key: str
    is_step: bool = False
    around_user_code: Callable[[], AbstractContextManager[object]] = nullcontext
    claim: object = None
    """The ledger's claim, if the run is in a test's database. A Django task reads it from its host."""
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    log: list[tuple[int, str]] = field(default_factory=list)
    progress: dict[str, Any] | None = None
    totals: Counter[str] = field(default_factory=Counter)
    waiting: deque[_Part] = field(default_factory=deque)
    results: list[PartResult] = field(default_factory=list)

    def execute(self) -> Outcome:
        with on_this_thread():
            outcome, new_parts = self._execute_run()
            if new_parts is not NewParts.NONE:
                while self.waiting:
                    self.results.append(self._execute_part(self.waiting.popleft()))
                outcome, _ = self._execute_run(self._ended_parts(outcome.output))
        return outcome

    def result(self, outcome: Outcome) -> RunResult:
        return RunResult(
            status=outcome.status,
            output=outcome.output,
            reason=outcome.reason,
            error=outcome.error,
            exception=outcome.exception,
            notes=[text for _, text in self.log],
            progress=self.progress,
            levels=self._levels(),
            parts=self.results,
            attempt=self.number,
            job=self.job_name,
        )

    def _execute_run(self, ended_parts: EndedParts | None = None) -> StepResult:
        host = _Host(self)
        runner = self._runner(host, self.number, self.hooks)
        with closing(self._buffer(depth=1)) as buffer:
            result = runner.execute_run(self.executor, self.policy, buffer, ended_parts)
            self._create_parts(result.new_parts, host.idempotency_key, buffer)
        return result

    def _execute_part(self, part: _Part) -> PartResult:
        for attempt in count(1):
            outcome = self._attempt_part(part, attempt)
            if not _is_retried(self.policy.parts.retry, outcome.status, attempt):
                break
        error = outcome.error or outcome.reason or None
        item = json.loads(part.item_json)
        return PartResult(part.level, outcome.status, outcome.output, error, item, WORKER, part.depth)

    def _attempt_part(self, part: _Part, attempt: int) -> Outcome:
        host = _Host(self, part)
        item = json.loads(part.item_json)
        runner = self._runner(host, attempt, shard=None if part.depth else Shard(**item))
        with closing(self._buffer(depth=part.depth + 1)) as buffer:
            result = runner.execute_part(self.executor, part.level, item, buffer)
            self._create_parts(result.new_parts, host.idempotency_key, buffer)
        return result.outcome

    def _buffer(self, depth: int) -> PartBuffer:
        return PartBuffer(self.executor, depth=depth, existing_parts=self.totals.total())

    def _runner(self, host: _Host, attempt: int, hooks: Hooks = NO_HOOKS, shard: Shard | None = None) -> Runner:
        context = RunContext(
            id=self.id,
            job_name=self.job_name,
            settings=copy.deepcopy(self.settings),
            parameters=copy.deepcopy(self.parameters),
            scheduled_for=self.scheduled_for,
            attempt=attempt,
            shard=shard,
            host=host,
        )
        return Runner(context, host, hooks)

    def _create_parts(self, new_parts: NewParts, parent_key: str, buffer: PartBuffer) -> None:
        if new_parts is NewParts.SHARDS:
            level = shards.SHARDS if self.policy.shards else shards.WORKERS
            self._enqueue(0, shards.keyed_items(parent_key, level, self.policy.shards or [WORKER]))
        elif new_parts is NewParts.MAPPED:
            self.totals.update(dict.fromkeys(buffer.counts, 0))  # A level without items is listed too.
            self._enqueue(buffer.depth, buffer.keyed_items(parent_key))

    def _enqueue(self, depth: int, items: Iterable[KeyedItem]) -> None:
        for level, item, key in items:
            self.totals[level] += 1
            self.waiting.append(_Part(level, depth, json.dumps(item), key))

    def _ended_parts(self, body_output: Any) -> EndedParts:
        failures = (result for result in self.results if result.status is Status.FAILED)
        first_error = next((first_failure(part.level, part.error) for part in failures), "")
        return EndedParts(PartResults(self.results), self._levels(), first_error, body_output)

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
