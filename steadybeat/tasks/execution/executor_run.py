"""Executes a claimed run, part or reduce step in a worker process, and records how it went."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from celery import Celery, shared_task
from celery.exceptions import Ignore

from steadybeat.executors.contract import NO_HOOKS, Executor, Hooks
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime import shards
from steadybeat.executors.runtime.parts import gathered
from steadybeat.executors.runtime.runner import Runner
from steadybeat.ledger import pace
from steadybeat.ledger.db import database
from steadybeat.ledger.follow_on import next_run
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.models.job import BEAT_SCHEDULE
from steadybeat.ledger.runs import claiming, logs, parts, postgres_fast_path, spreading
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.ledger.runs.spreading import NewPart
from steadybeat.tasks.broker import messages
from steadybeat.tasks.execution import follow_on, run_monitor
from steadybeat.tasks.execution.active_run import ActiveRun
from steadybeat.tasks.execution.isolation import leftovers, pool_process, scope
from steadybeat.tasks.execution.isolation.pool_process import may_take_more_work
from steadybeat.tasks.execution.parts import PartBuffer, PartResults, shard_batches
from steadybeat.tasks.sentry import reporting

T = TypeVar("T")
Steps = Callable[[ActiveRun, type[Executor], PartBuffer], Outcome]

SLICE_SECONDS = 0.25
"""How long a process goes from run to run, or from part to part, before other jobs get a turn."""


class RunFailed(Exception):
    """Tells Celery's monitors that a run failed. The ledger has the details."""


# Whatever the host's defaults: the ledger redelivers and records, so Celery must do neither.
_OPTIONS: dict[str, Any] = {
    "bind": True,
    "acks_late": False,
    "ignore_result": True,
    "store_errors_even_if_ignored": False,
    "throws": (RunFailed,),
}


@shared_task(name=messages.RUN_TASK, **_OPTIONS)
def run(task: Any) -> str:
    outcome = _claim_and_execute(task, partial(_claim_run, task.request.shadow))
    if outcome.status is Status.FAILED:
        raise RunFailed(outcome.reason)
    return str(outcome.status)


@shared_task(name=messages.PART_TASK, **_OPTIONS)
def part(task: Any) -> None:
    _claim_and_execute(task, parts.claim_part)


def _claim_and_execute(task: Any, take: Callable[[uuid.UUID, Claimant], Claim | None]) -> Outcome:
    return execute(task.app, _claim(task, take), partial(_claimant, task))


def _claim_run(job_name: str, run_id: uuid.UUID, claimant: Claimant) -> Claim | None:
    code_job = job_name if job_name in registry.hooks else ""
    claim = postgres_fast_path.claim(run_id, claimant, tuple(registry.executors), code_job)
    return claim or claiming.claim_run(run_id, claimant)


def _claimant(task: Any) -> Claimant:
    return Claimant(task.request.hostname, os.getpid(), what_is_lacking, uuid.UUID(task.request.id))


def _claim(task: Any, take: Callable[[uuid.UUID, Claimant], Claim | None]) -> Claim:
    work_id, claimant = uuid.UUID(task.request.id), _claimant(task)
    try:
        claim = database.with_retries(
            lambda: take(work_id, claimant), purpose="claim a run", timeout=pace.lease().total_seconds()
        )
    except database.OUTAGES:
        raise Ignore from None  # It will be sent again; waiting on would keep the worker from shutting down.
    if claim is None:
        queue = (task.request.delivery_info or {}).get("routing_key") or ""
        follow_on.found_nothing_to_claim(task.app, work_id, claimant.worker, queue)
        raise Ignore
    return claim


def what_is_lacking(job: Job) -> str:
    """For an executor's job. In a rolling deploy, a worker may not have its code yet."""
    if job.executor not in registry.executors:
        return f'executor "{job.executor}"'
    return hooks_lacking(job)


def hooks_lacking(job: Job) -> str:
    needs_hooks = job.origin == Origin.CODE and job.owner != BEAT_SCHEDULE
    return f'task "{job.name}"' if needs_hooks and job.name not in registry.hooks else ""


def hooks_of(job: Job) -> Hooks:
    return registry.hooks.get(job.name, NO_HOOKS) if job.origin == Origin.CODE else NO_HOOKS


def execute(app: Celery, first: Claim, next_claimant: Callable[[], Claimant]) -> Outcome:
    """The claimed run or part and, for a short while, whatever each one's end frees. Returns the first's outcome."""
    slice_ends = time.monotonic() + SLICE_SECONDS

    def successor() -> Claimant | None:
        return next_claimant() if time.monotonic() < slice_ends and may_take_more_work() else None

    outcome, claim = _execute_and_record(app, first, successor)
    while claim:
        _, claim = _execute_and_record(app, claim, successor)
    if not first.part:
        follow_on.give_others_a_turn(app, first)
    return outcome


def report_run(
    claim: Claim, outcome: Outcome, lines: Sequence[logs.Line], progress: Any, successor: Claimant | None = None
) -> tuple[Claim | None, list[Outgoing]]:
    if not lines and postgres_fast_path.finish(claim, outcome, progress):
        return None, []
    return next_run.report_run(claim, outcome, lines, progress, successor)


def _execute_and_record(
    app: Celery, claim: Claim, successor: Callable[[], Claimant | None]
) -> tuple[Outcome, Claim | None]:
    if not claim.part:
        reporting.run_began(claim)
    active = ActiveRun(claim)
    outcome, mapped = _execute(active, _part_steps if claim.part else _run_steps)
    lines, progress = active.close()
    if mapped and not claim.part:
        follow_on.send(app, _record(lambda: spreading.spread(claim, outcome, lines, mapped)))
        return outcome, None
    if claim.part:
        report = partial(parts.report_part, claim, outcome, lines, mapped, successor())
    else:
        # Subprocesses are known by their Celery task, so stopping the next run would end those that this one left.
        claimant = None if leftovers.has_subprocesses(active) else successor()
        report = partial(report_run, claim, outcome, lines, progress, claimant)
    with reporting.explaining(active.run, outcome):
        following, parcels = scope.record(active, report) or (None, [])
    follow_on.send(app, parcels)
    return outcome, following


def _execute(active: ActiveRun, steps: Steps) -> tuple[Outcome, dict[str, int]]:
    """The outcome, and the number of parts that it has staged for each level."""
    claim = active.claim
    executor = registry.executors[claim.job.executor]
    with run_monitor.monitoring(active), closing(PartBuffer(executor, claim)) as buffer:
        outcome = scope.call_isolated(active, partial(steps, active, executor, buffer))
        if pool_process.is_being_terminated():
            scope.leave_last_notes(active)
            raise outcome.exception or SystemExit(1)
        if not _has_parts(claim, buffer, outcome):
            return outcome, {}
        if not buffer.counts:
            return outcome, _stage(claim, shard_batches(claim))
        _stage(claim, buffer.batches(active.idempotency_key))
        return outcome, dict(buffer.counts)


def _run_steps(active: ActiveRun, executor: type[Executor], buffer: PartBuffer) -> Outcome:
    claim = active.claim
    runner = Runner(active.run, hooks_of(claim.job), active.interruptible)
    if claim.run.levels is not None:
        outcome = _reduce(runner, executor, claim)
    elif refusal := runner.begin(executor):
        outcome = refusal
    elif _is_to_be_sharded(claim):
        outcome = Outcome(Status.SUCCEEDED)
    else:
        outcome = _with_spool(active, buffer, partial(runner.execute, executor))
    outcome = active.judged(outcome)
    if not (_has_parts(claim, buffer, outcome) or pool_process.is_being_terminated()):
        runner.end(outcome)
    return outcome


def _part_steps(active: ActiveRun, executor: type[Executor], buffer: PartBuffer) -> Outcome:
    part = active.claim.part
    assert part
    runner = Runner(active.run, interruptible=active.interruptible)
    body = partial(runner.execute_part, executor, part.level, part.item)
    return active.judged(runner.prepare(executor) or _with_spool(active, buffer, body))


def _is_to_be_sharded(claim: Claim) -> bool:
    return not claim.part and claim.run.levels is None and shards.are_used_by(claim.job.policy)


def _has_parts(claim: Claim, buffer: PartBuffer, outcome: Outcome) -> bool:
    return outcome.status is Status.SUCCEEDED and (bool(buffer.counts) or _is_to_be_sharded(claim))


def _reduce(runner: Runner, executor: type[Executor], claim: Claim) -> Outcome:
    with closing(PartResults(claim.run.id)) as results:
        reduced = runner.reduce(executor, claim.job.policy, results, claim.run.output)
    return gathered(reduced, claim.run.levels or [], claim.run.error).storable()


def _with_spool(active: ActiveRun, buffer: PartBuffer, body: Callable[[], Outcome]) -> Outcome:
    active.buffer = buffer
    outcome = body()
    active.buffer = None
    if outcome.status is Status.SUCCEEDED:
        buffer.seal()
    return outcome


def _stage(claim: Claim, batches: Iterable[Sequence[NewPart]]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for batch in batches:
        _record(partial(spreading.stage_parts, claim, counts.total(), batch))
        counts.update(part.level for part in batch)
    return dict(counts)


def _record(operation: Callable[[], T]) -> T:
    return database.with_retries(operation, purpose="record an outcome")
