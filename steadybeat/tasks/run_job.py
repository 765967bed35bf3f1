"""Joins pools and futures to workers and to the ledger."""

import concurrent.futures
import os
import uuid
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from django import db

from steadybeat.executors.ownership import active_run, mark_thread_shared
from steadybeat.executors.pools import threads
from steadybeat.executors.pools.future import DeadlockError, Future, RunFailedError
from steadybeat.ledger import operations, queries, shapes
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Run, Status
from steadybeat.tasks.upkeep import ThrottledErrorLog

POLL_SECONDS = 0.1
PATIENCE_SECONDS = 5
IDS_AT_ONCE = 500


def install() -> None:
    # Celery does this around each task, but only for the task's own thread.
    threads.after_each_call.append(db.close_old_connections)


def run_job(name: str, idempotency_key: str) -> Future[Any]:
    callers = db.connections[database.primary_alias()]
    if callers.vendor == "sqlite" and callers.in_atomic_block:
        raise DeadlockError("SQLite has one writer at a time; call run_job after the transaction, as with on_commit")
    caller = active_run()
    future: Future[Any] = Future(needs_worker=True)
    # The key makes it safe to ask again after a broken commit.
    start = partial(
        operations.run_now,
        name,
        actor=f"job {caller.job_name}" if caller else "run_job",
        idempotency_key=idempotency_key or uuid.uuid4().hex,
    )
    # In a context of its own, or the end of the caller's run would stop the polling for everyone.
    Context().run(_follower.follow, start, future)
    return future


class _Follower:
    """Starts and follows runs on one thread, which is apart from callers' transactions and event loops."""

    def __init__(self) -> None:
        self._thread = threads.scheduled(1)
        self._complaints = ThrottledErrorLog("Following runs")
        self._awaited: dict[Future[Any], uuid.UUID] = {}
        os.register_at_fork(after_in_child=self._awaited.clear)

    def follow(self, start: Callable[[], Run], future: Future[Any]) -> None:
        """Returns once the run is in the ledger, so that a caller who does not wait cannot lose it."""
        mark_thread_shared()
        began = self._thread.submit(self._begin, start, future)
        # Not get(), which refuses to block a pool's event loop even for the moment that this takes.
        concurrent.futures.wait([began])
        began.get()

    def _begin(self, start: Callable[[], Run], future: Future[Any]) -> None:
        run = database.with_retries(start, purpose="start a run", timeout=PATIENCE_SECONDS)
        if not self._awaited:
            self._thread.schedule(POLL_SECONDS, self._poll)
        self._awaited[future] = run.id

    def _poll(self) -> None:
        try:
            with database.own_connection():
                awaited = list(self._awaited.items())
                for at in range(0, len(awaited), IDS_AT_ONCE):
                    self._look_at(dict(awaited[at : at + IDS_AT_ONCE]))
        except Exception as error:
            self._complaints.log(error)
        if self._awaited and not self._thread.is_shut_down:
            self._thread.schedule(POLL_SECONDS, self._poll)
        else:
            database.close_own_connection()

    def _look_at(self, awaited: dict[Future[Any], uuid.UUID]) -> None:
        unfinished = set(Run.objects.filter(pk__in=awaited.values(), finished_at=None).values_list("id", flat=True))
        for future, run_id in awaited.items():
            if run_id not in unfinished:
                self._settle(future, run_id)
            if future.done():
                del self._awaited[future]

    def _settle(self, future: Future[Any], run_id: uuid.UUID) -> None:
        try:
            ended = queries.get_run(run_id)
        except NotFoundError as error:
            future.fail(error)
            return
        latest = queries.attempts_of(ended).last() or ended
        if not latest.is_finished:
            self._awaited[future] = latest.id
        elif latest.status == Status.SUCCEEDED:
            future.succeed(latest.output)
        else:
            future.fail(RunFailedError(shapes.run_data(latest, ended.job)))


_follower = _Follower()
