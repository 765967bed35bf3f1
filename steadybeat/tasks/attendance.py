"""A claimed run as its worker process holds it: buffered notes, and the means to stop its body."""

import copy
import ctypes
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from steadybeat.executors.context import RunContext, Shard
from steadybeat.executors.outcome import Outcome, shortened, storable_text
from steadybeat.executors.parts import MapError
from steadybeat.executors.runner import Interrupted
from steadybeat.ledger import finishing, leases, logs
from steadybeat.ledger.claiming import Claim
from steadybeat.tasks import processes
from steadybeat.tasks.spool import Spool

INTERRUPT_SIGNAL = signal.SIGUSR2


class Attendance:
    """The run context's host in a worker. The escort's threads attend to it while the body runs."""

    def __init__(self, claim: Claim, *, interruption: Callable[[Outcome], BaseException] = Interrupted) -> None:
        self.claim = claim
        self.spool: Spool | None = None
        self.began = time.monotonic()
        self.stop_outcome: Outcome | None = None
        self.stop_at = math.inf
        """When the body is to be interrupted, on the monotonic clock."""
        self.interrupted_at: float | None = None
        self.saw_stop = False
        self.is_interruptible = False
        self.on_main_thread = threading.current_thread() is threading.main_thread()
        self._interruption = interruption
        self._thread_id = threading.get_ident()
        self._lines: list[logs.Line] = []
        self._log_room = logs.LOG_LIMIT - claim.run.log_size
        self._progress: dict[str, Any] | None = None
        self._written_progress: dict[str, Any] | None = None
        self._writing = threading.Lock()
        self._is_closed = False
        run = claim.run
        if run.timeout_at and run.started_at:
            self.stop_at = self.began + (run.timeout_at - claim.at).total_seconds()
            self.stop_outcome = finishing.timed_out(run.timeout_at - run.started_at)
        self._is_asked_to_stop = False

    def context(self, shard: Shard | None = None) -> RunContext:
        job, run, part = self.claim.job, self.claim.run, self.claim.part
        return RunContext(
            id=str(run.id),
            job_name=job.name,
            settings=copy.deepcopy(job.settings),
            scheduled_for=(run.scheduled_for or run.requested_at).astimezone(job.zone),
            attempt=(part or run).attempt,
            last_success_at=job.last_success_at,
            shard=shard,
            host=self,
        )

    @property
    def cancelled(self) -> bool:
        self.saw_stop = self._is_asked_to_stop or bool(self.interrupted_at) or time.monotonic() >= self.stop_at
        return self.saw_stop

    @property
    def idempotency_key(self) -> str:
        if part := self.claim.part:
            # A part has no key if a worker of an earlier release mapped it.
            return str(part.key or part.id)
        return self.claim.run.idempotency_key(self.claim.job)

    def note(self, text: str, level: int) -> None:
        if self._log_room >= 0:
            at = self.claim.at + timedelta(seconds=time.monotonic() - self.began)
            line = logs.Line(at, min(level, 100), shortened(storable_text(text), logs.LINE_LIMIT))
            self._log_room -= len(line.text) + logs.LINE_COST
            self._lines.append(line)

    def progress(self, done: float, total: float | None, message: str) -> None:
        # A run's parts would overwrite each other; its levels show how far they are.
        if math.isfinite(done + (total or 0)) and not self.claim.part:
            numbers = [
                int(number) if number is not None and number.is_integer() else number for number in (done, total)
            ]
            self._progress = {
                "done": numbers[0],
                "total": numbers[1],
                "message": storable_text(message)[:500],
            }

    def map(self, level: str, items: Iterable[Any]) -> int:
        if self.spool is None:
            raise MapError("run.map works in an executor's body and its parts, not in reduce or a callback")
        return self.spool.add(level, items)

    def judged(self, outcome: Outcome) -> Outcome:
        """A body that was stopped, or stopped because it was asked to, has not done its work."""
        stop = self.stop_outcome
        if stop is None or not (self.saw_stop or self.interrupted_at):
            return outcome
        return Outcome(stop.status, outcome.output, stop.reason, outcome.error or stop.error, outcome.exception)

    def close(self) -> tuple[list[logs.Line], dict[str, Any] | None]:
        """The notes and progress that have yet to be written."""
        with self._writing:
            self._is_closed, self._log_room = True, -1
            return self._lines, self._progress

    def exchange_news(self) -> None:
        """Write buffered notes, and find out whether the run has to stop."""
        with self._writing:
            if self._is_closed:
                return
            lines, progress = self._lines[:], self._progress
            if lines or progress != self._written_progress:
                logs.write_notes(self.claim.run.id, lines, progress)
                del self._lines[: len(lines)]
                self._written_progress = progress
        if order := leases.stop_order(self.claim):
            if not (self._is_asked_to_stop or self.interrupted_at):
                self.stop_outcome = order.outcome
            self.stop_at = min(self.stop_at, time.monotonic() + order.grace_seconds)
            self._is_asked_to_stop = True

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        if self.on_main_thread:
            signal.signal(INTERRUPT_SIGNAL, self._raise_interruption)
            os.environ[processes.TASK_VARIABLE] = str(self.claim.work.task_id)
        try:
            self.is_interruptible = True
            yield
        finally:
            self.is_interruptible = False
            if self.on_main_thread:
                os.environ.pop(processes.TASK_VARIABLE, None)

    def interrupt(self) -> None:
        """Raise inside the body, from another thread, and kill its subprocesses."""
        self.interrupted_at = self.interrupted_at or time.monotonic()
        if self.on_main_thread:
            began = time.time() - (time.monotonic() - self.began)
            processes.kill_subprocesses(str(self.claim.work.task_id), of=os.getpid(), since=began)
            signal.pthread_kill(self._thread_id, INTERRUPT_SIGNAL)
        elif self.is_interruptible and self.stop_outcome:
            # Signals reach the main thread alone. This takes effect at the thread's next Python instruction.
            kind = type(self._interruption(self.stop_outcome))
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread_id), ctypes.py_object(kind))

    def _raise_interruption(self, *_: object) -> None:
        if self.is_interruptible and self.interrupted_at and self.stop_outcome:
            raise self._interruption(self.stop_outcome)
