"""Executes a claimed run, part or reduce step in a worker process, and records how it went."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from celery import Celery

from steadybeat.executors.contract import NO_HOOKS, Executor, Hooks
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime import shards
from steadybeat.executors.runtime.parts import gathered
from steadybeat.executors.runtime.runner import Runner
from steadybeat.ledger.db import database
from steadybeat.ledger.follow_on import next_run
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.models.job import BEAT_SCHEDULE
from steadybeat.ledger.runs import logs, parts, postgres_fast_path, spreading
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.runs.outbox import Parcel
from steadybeat.ledger.runs.spreading import NewPart
from steadybeat.tasks.execution import cluster_modes, follow_on, part_results, run_monitor
from steadybeat.tasks.execution.active_run import Attendance
from steadybeat.tasks.execution.isolation import leftovers, pool_process, scope
from steadybeat.tasks.execution.isolation.pool_process import may_take_more_work
from steadybeat.tasks.execution.parts import Spool
from steadybeat.tasks.sentry import reporting

T = TypeVar("T")
Steps = Callable[[Attendance, type[Executor], Spool], Outcome]

SLICE_SECONDS = 0.25
"""How long a process goes from run to run, or from part to part, before other jobs get a turn."""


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
) -> tuple[Claim | None, list[Parcel]]:
    if not lines and postgres_fast_path.finish(claim, outcome, progress):
        return None, []
    return next_run.report_run(claim, outcome, lines, progress, successor)


def _execute_and_record(
    app: Celery, claim: Claim, successor: Callable[[], Claimant | None]
) -> tuple[Outcome, Claim | None]:
    if not claim.part:
        reporting.run_began(claim)
    attendance = Attendance(claim)
    outcome, mapped = _execute(attendance, _part_steps if claim.part else _run_steps)
    lines, progress = attendance.close()
    if mapped and not claim.part:
        follow_on.send(app, _record(lambda: spreading.spread(claim, outcome, lines, mapped)))
        return outcome, None
    if claim.part:
        report = partial(parts.report_part, claim, outcome, lines, mapped, successor())
    else:
        # Subprocesses are known by their Celery task, so stopping the next run would end those that this one left.
        claimant = None if leftovers.has_subprocesses(attendance) else successor()
        report = partial(report_run, claim, outcome, lines, progress, claimant)
    with reporting.explaining(attendance.run, outcome):
        following, parcels = scope.record(attendance, report) or (None, [])
    follow_on.send(app, parcels)
    return outcome, following


def _execute(attendance: Attendance, steps: Steps) -> tuple[Outcome, dict[str, int]]:
    """The outcome, and the number of parts that it has staged for each level."""
    claim = attendance.claim
    executor = registry.executors[claim.job.executor]
    with run_monitor.escorted(attendance), closing(Spool(executor, claim)) as spool:
        outcome = scope.call_isolated(attendance, partial(steps, attendance, executor, spool))
        if pool_process.is_being_terminated():
            scope.leave_last_notes(attendance)
            raise outcome.exception or SystemExit(1)
        if not _has_parts(claim, spool, outcome):
            return outcome, {}
        if not spool.counts:
            return outcome, _stage(claim, cluster_modes.parts_of(claim))
        _stage(claim, spool.batches(attendance.idempotency_key))
        return outcome, dict(spool.counts)


def _run_steps(attendance: Attendance, executor: type[Executor], spool: Spool) -> Outcome:
    claim = attendance.claim
    runner = Runner(attendance.run, hooks_of(claim.job), attendance.interruptible)
    if claim.run.levels is not None:
        outcome = _reduce(runner, executor, claim)
    elif refusal := runner.begin(executor):
        outcome = refusal
    elif _is_to_be_sharded(claim):
        outcome = Outcome(Status.SUCCEEDED)
    else:
        outcome = _with_spool(attendance, spool, partial(runner.execute, executor))
    outcome = attendance.judged(outcome)
    if not (_has_parts(claim, spool, outcome) or pool_process.is_being_terminated()):
        runner.end(outcome)
    return outcome


def _part_steps(attendance: Attendance, executor: type[Executor], spool: Spool) -> Outcome:
    part = attendance.claim.part
    assert part
    runner = Runner(attendance.run, interruptible=attendance.interruptible)
    body = partial(runner.execute_part, executor, part.level, part.item)
    return attendance.judged(runner.prepare(executor) or _with_spool(attendance, spool, body))


def _is_to_be_sharded(claim: Claim) -> bool:
    return not claim.part and claim.run.levels is None and shards.are_used_by(claim.job.policy)


def _has_parts(claim: Claim, spool: Spool, outcome: Outcome) -> bool:
    return outcome.status is Status.SUCCEEDED and (bool(spool.counts) or _is_to_be_sharded(claim))


def _reduce(runner: Runner, executor: type[Executor], claim: Claim) -> Outcome:
    with closing(part_results.Results(claim.run.id)) as results:
        reduced = runner.reduce(executor, claim.job.policy, results, claim.run.output)
    return gathered(reduced, claim.run.levels or [], claim.run.error).storable()


def _with_spool(attendance: Attendance, spool: Spool, body: Callable[[], Outcome]) -> Outcome:
    attendance.spool = spool
    outcome = body()
    attendance.spool = None
    if outcome.status is Status.SUCCEEDED:
        spool.seal()
    return outcome


def _stage(claim: Claim, batches: Iterable[Sequence[NewPart]]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for batch in batches:
        _record(partial(spreading.stage_parts, claim, counts.total(), batch))
        counts.update(part.level for part in batch)
    return dict(counts)


def _record(operation: Callable[[], T]) -> T:
    return database.with_retries(operation, purpose="record an outcome")
