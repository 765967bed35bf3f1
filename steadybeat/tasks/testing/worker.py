"""Does what beat and one worker process would do with the runs that wait, one run at a time."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, ClassVar

from django.db.models import Max, Min, QuerySet

from steadybeat.executors.outcome import UNFINISHED
from steadybeat.executors.ownership import active_run
from steadybeat.executors.pools.future import DeadlockError
from steadybeat.executors.runtime.in_process import ATTEMPT_LIMIT, RunResult
from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.enqueued.pulling import Puller
from steadybeat.ledger.enqueued.rotation import Position
from steadybeat.ledger.models import Part, Run, Stage, Status
from steadybeat.ledger.models.run import CLAIMABLE
from steadybeat.ledger.runs import claiming, parts
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.ledger.upkeep import reaping, waiters
from steadybeat.tasks import discovery, project
from steadybeat.tasks.testing import attempts, own_connection, step_runs
from steadybeat.tasks.testing.clock import Clock

FOLLOW_UP_LIMIT = 1000
"""How many runs one call executes beyond those that were waiting, so that a job which never stops fails its test."""
NAME = "test"


class Worker:
    current: ClassVar["Worker | None"] = None

    def __init__(self) -> None:
        self.results: list[RunResult] = []
        self.exceptions: dict[uuid.UUID, BaseException | None] = {}
        """Of the runs of workflows and steps, by id."""
        self._clock = Clock()
        self._position = Position()

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """Within the block, the ledger goes by this worker's clock, and waiting for a run has it do the work."""
        if (outer := Worker.current) is self:
            yield
            return
        discovery.load_once(project.celery_app())
        Worker.current = self
        try:
            with self._clock.applied(), own_connection.replaced():
                yield
        finally:
            Worker.current = outer

    def work(
        self,
        length: timedelta | None,
        is_done: Callable[[], bool] = lambda: False,
        may_pass_time: Callable[[], bool] = lambda: True,
    ) -> list[RunResult]:
        """Execute runs as they come due for this long, or with None until no more will. Stops early if `is_done`."""
        if active_run():
            raise DeadlockError("a run cannot execute other runs; they start after it has ended")
        first = len(self.results)
        with self.in_charge():
            end = None if length is None else database.now() + length
            limit = first + _waiting().count() + FOLLOW_UP_LIMIT
            while not is_done():
                looked_at = database.now()
                if claim := self._claim():
                    limit += self._execute(claim)
                elif is_done() or not may_pass_time():  # A run may have ended without executing, as when it expires.
                    break
                elif (due_at := _next_due_after(looked_at)) and not (end and due_at > end):
                    self._clock.advance_to(due_at)
                else:
                    self._clock.advance_to(end or looked_at)
                    break
                if len(self.results) > limit:
                    raise RuntimeError(
                        f'runs have led to over {FOLLOW_UP_LIMIT:,} more, the last of "{self.results[-1].job}"; '
                        'if it retries or enqueues itself without end, run for a length of time, as in advance="1h"'
                    )
        return self.results[first:]

    def waiting(self) -> list[Run]:
        return list(_waiting().select_related("job").order_by("id"))

    def cancel_all(self) -> None:
        for run in _waiting():
            operations.cancel(run.id, actor=NAME)

    def _execute(self, claim: Claim) -> bool:
        """True if this has added the result of a step's first try. A workflow has only so many of those."""
        if not (claim.run.step_id or claim.job.is_workflow):
            self.results.append(attempts.execute(claim))
            return False
        exception = attempts.execute_in_workflow(claim)
        if claim.part:
            return False
        self.exceptions[claim.run.id] = exception
        if ended := Run.objects.filter(pk=claim.run.id, stage=Stage.DONE).select_related("job").first():
            self.results.append(step_runs.result_of(ended, self.exceptions))
        return bool(ended and ended.step_id and not ended.retries)

    def _claim(self) -> Claim | None:
        # The gate may end or move a run instead of starting it, and that may let another start.
        stages: dict[object, str] | None = None
        while not (claim := self._try_to_claim()):
            before = stages
            if (stages := dict(Run.objects.filter(status__in=UNFINISHED).values_list("id", "stage"))) == before:
                return None
            reaping.reap()
        return claim

    def _try_to_claim(self) -> Claim | None:
        claimant = Claimant(NAME, os.getpid(), lambda job: "")
        if part := _claim_part(claimant):
            return part
        while sweeping.line_up_due_runs():
            pass
        sweeping.Sweeper().sweep()
        waiters.grant_due()
        now = database.now()
        # These would have a message of their own: plain tasks, manual runs, and those that had to wait at the gate.
        sent = Run.objects.filter(stage__in=CLAIMABLE, ready_at__lte=now).order_by("-enqueue_priority", "id")
        best = Run.objects.filter(stage=Stage.PENDING).aggregate(best=Max("enqueue_priority"))["best"]
        if best is None:
            return _claim_first(sent, claimant)
        puller = Puller(NAME, now, self._position, lambda job: True)
        return (
            _claim_first(sent.filter(enqueue_priority__gte=best), claimant)
            or _pull(puller, claimant)
            or _claim_first(sent, claimant)
        )


def _waiting() -> QuerySet[Run]:
    return Run.objects.filter(status=Status.QUEUED, cancel_at=None)


def _claim_first(runs: QuerySet[Run], claimant: Claimant) -> Claim | None:
    return next(filter(None, (claiming.claim_run(each, claimant) for each in runs.values_list("id", flat=True))), None)


def _claim_part(claimant: Claimant) -> Claim | None:
    waiting = Part.objects.filter(stage__in=CLAIMABLE).order_by("id")
    for part_id, attempt in waiting.values_list("id", "attempt"):
        if claim := parts.claim_part(part_id, claimant):
            if attempt > ATTEMPT_LIMIT:
                raise RuntimeError(f'a part of "{claim.job.label}" has failed {ATTEMPT_LIMIT} times; limit its retries')
            return claim
    return None


def _pull(puller: Puller, claimant: Claimant) -> Claim | None:
    return next(iter(puller.exchange([], claimant).claims), None)


def _next_due_after(instant: datetime) -> datetime | None:
    times = [
        _earliest(_waiting(), "ready_at", instant),
        waiters.next_due(),
        _earliest(Part.objects.filter(stage__in=CLAIMABLE, sent_at=None), "due_at", instant),
        _earliest(Run.objects.filter(stage=Stage.WAITING), "due_at", instant),
        _earliest(Run.objects.filter(stage=Stage.SPREAD), "timeout_at", instant),
    ]
    return min((at for at in times if at and at > instant), default=None)


def _earliest(rows: QuerySet[Any], column: str, after: datetime) -> datetime | None:
    earliest: datetime | None = rows.filter(**{f"{column}__gt": after}).aggregate(at=Min(column))["at"]
    return earliest
