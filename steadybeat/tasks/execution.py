"""Executes a claimed run, part or reduce step in a worker process, and records how it went."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from typing import Any, TypeVar

from billiard.common import _should_have_exited  # type: ignore[attr-defined]
from celery import Celery
from django import db

from steadybeat.executors import shards
from steadybeat.executors.context import Shard
from steadybeat.executors.contract import Executor
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.parts import gathered
from steadybeat.executors.registry import registry
from steadybeat.executors.runner import NO_HOOKS, Hooks, Runner
from steadybeat.ledger import database, finishing, logs, parts, shortcuts, spreading
from steadybeat.ledger.claiming import Claim, Claimant
from steadybeat.ledger.declarations import BEAT_SCHEDULE
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.outbox import Parcel
from steadybeat.ledger.spreading import NewPart
from steadybeat.tasks import cluster_modes, escort, part_results, sentry
from steadybeat.tasks.attendance import Attendance
from steadybeat.tasks.courier import BrokerDownError, Courier
from steadybeat.tasks.spool import Spool

T = TypeVar("T")

SLICE_SECONDS = 0.25
"""How long a process goes from part to part before other jobs get a turn."""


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


def execute_run(app: Celery, claim: Claim) -> Outcome:
    executor = registry.executors[claim.job.executor]
    sentry.run_began(claim)
    attendance = Attendance(claim)
    runner = Runner(attendance.context(), hooks_of(claim.job), attendance.interruptible)
    with escort.escorted(attendance), closing(Spool(executor, claim)) as spool:
        mapped: dict[str, int] = {}
        if claim.run.levels is not None:
            outcome = _reduce(runner, executor, claim)
        elif refusal := runner.begin(executor):
            outcome = refusal
        elif shards.are_used_by(claim.job.policy):
            outcome = Outcome(Status.SUCCEEDED)
            mapped = _stage(claim, cluster_modes.parts_of(claim))
        else:
            outcome = _with_spool(attendance, spool, partial(runner.execute, executor))
            mapped = _stage_spool(attendance, spool, outcome)
        outcome = attendance.judged(outcome)
        is_spread = bool(mapped) and outcome.status is Status.SUCCEEDED
        if not is_spread:
            runner.end(outcome)
    lines, progress = attendance.close()
    if is_spread:
        _send(app, _record(lambda: spreading.spread(claim, outcome, lines, mapped)))
    else:
        with sentry.explaining(runner.run, outcome):
            _record(lambda: _report(claim, outcome, lines, progress))
    return outcome


def execute_parts(app: Celery, first: Claim, next_claimant: Callable[[], Claimant]) -> None:
    """The claimed part and, for a short while, the ones after it."""
    slice_ends = time.monotonic() + SLICE_SECONDS
    claim: Claim | None = first
    while claim:
        attendance = Attendance(claim)
        outcome, mapped = _execute_part(attendance)
        successor = next_claimant() if time.monotonic() < slice_ends else None
        claim, parcels = _record(partial(parts.report_part, claim, outcome, attendance.close()[0], mapped, successor))
        _send(app, parcels)


def _report(claim: Claim, outcome: Outcome, lines: Sequence[logs.Line], progress: Any) -> None:
    if lines or not shortcuts.finish(claim, outcome, progress):
        finishing.report_outcome(claim.run, outcome, lines, progress)


def _execute_part(attendance: Attendance) -> tuple[Outcome, dict[str, int]]:
    claim, part = attendance.claim, attendance.claim.part
    assert part
    executor = registry.executors[claim.job.executor]
    run = attendance.context(None if part.depth else Shard(**part.item or {}))
    runner = Runner(run, interruptible=attendance.interruptible)
    body = partial(runner.execute_part, executor, part.level, part.item)
    with escort.escorted(attendance), closing(Spool(executor, claim)) as spool:
        outcome = attendance.judged(runner.prepare(executor) or _with_spool(attendance, spool, body))
        return outcome, _stage_spool(attendance, spool, outcome)


def _reduce(runner: Runner, executor: type[Executor], claim: Claim) -> Outcome:
    with closing(part_results.Results(claim.run.id)) as results:
        reduced = runner.reduce(executor, claim.job.policy, results, claim.run.output)
    return gathered(reduced, claim.run.levels or [], claim.run.error).storable()


def _with_spool(attendance: Attendance, spool: Spool, body: Callable[[], Outcome]) -> Outcome:
    attendance.spool = spool
    outcome = body()
    attendance.spool = None
    if _should_have_exited[0]:
        # Celery is ending this process, for a time limit or a revoke. The main process records which.
        raise outcome.exception or SystemExit(1)
    return attendance.judged(outcome)


def _stage_spool(attendance: Attendance, spool: Spool, outcome: Outcome) -> dict[str, int]:
    if outcome.status is not Status.SUCCEEDED:
        return {}
    _stage(attendance.claim, spool.batches(attendance.idempotency_key))
    return dict(spool.counts)


def _stage(claim: Claim, batches: Iterable[Sequence[NewPart]]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for batch in batches:
        _record(partial(spreading.stage_parts, claim, counts.total(), batch))
        counts.update(part.level for part in batch)
    return dict(counts)


def _record(operation: Callable[[], T]) -> T:
    return database.persistently(operation, purpose="record an outcome")


def _send(app: Celery, parcels: Sequence[Parcel]) -> None:
    # Only a short cut: whatever stays in the outbox, a beat publishes.
    if parcels:
        with suppress(BrokerDownError, db.Error), database.own_connection():
            _courier_of(app, os.getpid(), threading.get_ident()).send(parcels)


@cache
def _courier_of(app: Celery, pid: int, thread_id: int) -> Courier:
    return Courier(app)
