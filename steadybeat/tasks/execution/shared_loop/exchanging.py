"""Records a group's outcomes and claims its next runs. It has a thread, so that the database never stalls a body.

When no body is left to stall, the loop's own thread does it, since switching threads adds a tenth to short runs.
"""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Protocol

from celery import Celery

from steadybeat.executors.outcome import Status
from steadybeat.executors.runtime.runner import NewParts
from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import waiting_work
from steadybeat.ledger.enqueued.pulling import Ended, Puller
from steadybeat.ledger.enqueued.rotation import LOOK_SECONDS
from steadybeat.ledger.runs import claiming, parts
from steadybeat.ledger.runs.claiming import Claim, Claimant
from steadybeat.tasks import run_log
from steadybeat.tasks.execution import follow_on
from steadybeat.tasks.execution.giving_way import SLICE_SECONDS, Slice
from steadybeat.tasks.execution.parts import store_parts
from steadybeat.tasks.execution.shared_loop.shared_run import SharedRun
from steadybeat.tasks.sentry import reporting

logger = logging.getLogger(__name__)

BATCH = 250
"""Runs claimed or recorded at once. The next are claimed only when the loop has started these."""
BLOCKED_SECONDS = 0.2
"""If the loop has not called for this long, it is blocked. Outcomes are still recorded, but nothing is claimed."""
MAX_POLL_SECONDS = 0.5


class Runs(Protocol):
    """What the exchange needs of its group."""

    in_hand: dict[SharedRun, None]

    def runs(self) -> list[SharedRun]: ...

    def may_claim(self) -> bool: ...

    def start_soon(self, claims: Sequence[Claim]) -> None: ...


class Exchanger:
    def __init__(self, app: Celery, first: Claim, puller: Puller, claimant: Callable[[], Claimant], of: Slice) -> None:
        self.ended: deque[SharedRun] = deque()
        self.count = 1
        """How many runs have been claimed."""
        self._app = app
        self._first = first
        self._puller = puller
        self._claimant = claimant
        self._slice = of
        self._capacity = first.job.policy.per_process
        self._unrecorded = 1
        self._longest_run = 0.0
        self._claimed_at = time.monotonic()
        self._poll_at = 0.0
        self._search_at = time.monotonic() + SLICE_SECONDS
        self._has_failed = False
        self._log = run_log.SuccessLog()
        self._calls: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._turn = threading.Lock()
        self._turn_ended_at = time.monotonic()

    def wake(self) -> None:
        """Called by the loop, which shows that it could start runs now."""
        self._calls.put(None)

    def may_serve_here(self) -> bool:
        """Whether every run has ended. Not under Celery's time limits, which interrupt the main thread."""
        return 0 < self._unrecorded == len(self.ended) and not self._slice.may_have_time_limit

    def serve(self, group: Runs) -> None:
        """Returns when every run has been recorded."""
        while True:
            is_loop_free = self._wait()
            with self._turn:
                is_blocked = time.monotonic() - self._turn_ended_at >= BLOCKED_SECONDS
                if self._unrecorded and (is_loop_free or is_blocked or len(self.ended) >= BATCH):
                    self._take_turn(group, is_loop_free=is_loop_free)
                if not self._unrecorded:
                    break
        self._log.flush()

    def serve_here(self, group: Runs) -> None:
        """Take one turn on the loop's thread, while the loop is stopped."""
        if not self._turn.acquire(blocking=False):
            self.wake()
            return
        try:
            if self.may_serve_here():
                self._take_turn(group, is_loop_free=True)
        finally:
            self._turn.release()
            if self.ended or not self._unrecorded:
                self.wake()

    def _take_turn(self, group: Runs, *, is_loop_free: bool) -> None:
        try:
            self._record_and_claim(group, is_loop_free=is_loop_free)
        except BaseException:
            self._unrecorded = 0  # The count may be wrong now, and neither thread must go on.
            raise
        self._turn_ended_at = time.monotonic()

    def _record_and_claim(self, group: Runs, *, is_loop_free: bool) -> None:
        ended = [self.ended.popleft() for _ in range(min(BATCH, len(self.ended)))]
        self._unrecorded -= len(ended)
        self._note_lengths(group)
        successes = [each for run in ended if (each := self._record_unless_success(run))]
        room = self._room(group, has_ended=bool(ended)) if is_loop_free else 0
        if room and (adopted := self._claim_released(room)):
            self._start(group, adopted)
            room -= len(adopted)
        claims = self._exchange(successes, room) if successes or room else []
        for run in ended:
            del group.in_hand[run]
            del run.run  # It refers to its host in turn. Collecting such cycles would take longer than the runs.
        if claims:
            self._start(group, claims)

    def _wait(self) -> bool:
        try:
            self._calls.get(timeout=0 if len(self.ended) >= BATCH else BLOCKED_SECONDS)
        except queue.Empty:
            return False
        while not self._calls.empty():
            self._calls.get()
        return True

    def _note_lengths(self, group: Runs) -> None:
        if oldest := next(iter(group.runs()), None):
            self._longest_run = max(self._longest_run, time.monotonic() - oldest.began)

    def _room(self, group: Runs, *, has_ended: bool) -> int:
        room = min(BATCH, self._capacity - self._unrecorded)
        now = time.monotonic()
        if room <= 0 or self._has_failed or not (has_ended or now >= self._poll_at) or not group.may_claim():
            return 0
        self._poll_at = now + min(MAX_POLL_SECONDS, (now - self._claimed_at) / 10)
        return room if self._slice.group_goes_on(self._first.run, self._longest_run) else 0

    def _claim_released(self, room: int) -> list[Claim]:
        """Through its message, a run that has waited for a limit would take up a whole process."""
        claims: list[Claim] = []
        if (now := time.monotonic()) >= self._search_at:
            with suppress(*database.OUTAGES):
                with database.own_connection():
                    found = waiting_work.released_runs(self._first.job.pk, self._first.run.queue, room)
                self._search_at = now + max(LOOK_SECONDS if found else SLICE_SECONDS, 20 * (time.monotonic() - now))
                for run_id in found:
                    take = partial(claiming.claim_run, run_id, self._claimant())
                    claim = database.with_retries(take, purpose="claim a run", timeout=nodes.lease().total_seconds())
                    claims += [claim] if claim else []
        return claims

    def _start(self, group: Runs, claims: Sequence[Claim]) -> None:
        self._unrecorded += len(claims)
        self.count += len(claims)
        self._capacity = claims[-1].job.policy.per_process
        self._claimed_at = time.monotonic()
        self._poll_at = 0
        group.start_soon(claims)

    def _record_unless_success(self, run: SharedRun) -> Ended | None:
        """Successes are recorded together."""
        assert run.result
        outcome, new_parts = run.result
        ended = Ended(run.claim, outcome, *run.close())
        try:
            if new_parts is not NewParts.NONE:
                self._spread(run, ended, new_parts)
            elif outcome.status is Status.SUCCEEDED:
                return ended
            else:
                (run.failure_context or Context()).run(self._record_failure, run, ended)
        finally:
            run.buffer.close()
        return None

    def _record_failure(self, run: SharedRun, ended: Ended) -> None:
        with reporting.recording_outcome(run.run, ended.outcome):
            self._exchange([ended], 0)

    def _spread(self, run: SharedRun, ended: Ended, new_parts: NewParts) -> None:
        claim, outcome, lines, progress = ended
        try:
            counts = store_parts(claim, new_parts, run.buffer, run.idempotency_key)
            spread = partial(parts.spread, claim, outcome, lines, counts, progress)
            follow_on.send(self._app, database.with_retries(spread, purpose="record an outcome"))
        except Exception:
            self._give_up()

    def _exchange(self, ended: Sequence[Ended], room: int) -> list[Claim]:
        exchange = partial(self._puller.exchange, ended, self._claimant() if room else None, room)
        # With nothing to record, retrying for ever would only block the worker's shutdown.
        timeout = None if ended else nodes.lease().total_seconds()
        try:
            result = database.with_retries(exchange, purpose="record an outcome", timeout=timeout)
        except Exception:
            self._give_up()
            for each in ended if room or len(ended) > 1 else ():  # One bad row must not cost the others their outcome.
                self._exchange([each], 0)
            return []
        self._log.add(result.succeeded)
        follow_on.send(self._app, result.outgoing)
        return result.claims

    def _give_up(self) -> None:
        """Whatever could not be recorded is lost, once the group has ended and its leases are no longer renewed."""
        logger.exception("Enqueued runs could not be recorded or claimed")
        self._has_failed = True
