"""Starts the runs of `run_job` on the test's connection, and executes runs when a test waits for one."""

import asyncio
from collections.abc import Callable
from concurrent.futures import wait
from datetime import timedelta
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync

from steadybeat.executors.pools.future import DeadlockError, Future
from steadybeat.ledger.models import Job, Run
from steadybeat.tasks import discovery, project
from steadybeat.tasks.testing import declaring
from steadybeat.tasks.testing.worker import Worker

CHAINED_CALL_SECONDS = 5
"""While some run is stuck, a combined or chained future that takes longer is taken to depend on it."""

_awaited: dict[Future[Any], Callable[[], object]] = {}


def start(job_name: str, request: Callable[[], Run]) -> Run:
    def on_tests_thread() -> Run:
        discovery.load_once(project.celery_app())
        declaring.declare(job_name)
        # No beat fires slots in a test. The request would fire those that are due, and then be skipped for them.
        Job.objects.filter(name=job_name).update(next_run_at=None)
        return request()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return on_tests_thread()
    # Django refuses queries on an event loop, and `run_job` cannot await. Use the thread that `sync_to_async` would.
    thread = getattr(AsyncToSync.executors, "current", None) or SyncToAsync.single_thread_executor
    return thread.submit(on_tests_thread).result()


def follow(future: Future[Any], resolve: Callable[[], object]) -> None:
    """`resolve` ends the future if its run has ended."""
    Future.stand_in_worker = _work_for
    _awaited[future] = resolve


def resolve_ended() -> None:
    for future, resolve in list(_awaited.items()):
        if not future.done():
            resolve()
        if future.done():
            del _awaited[future]
            if not future.cancelled():
                future.exception()  # So that it is not logged: the run may be an earlier test's, and rolled back.


def _work_for(future: Future[Any], timeout: float | None) -> None:
    def is_done() -> bool:
        resolve_ended()
        return future.done() or not _awaited  # A future made by `then` ends a moment after its run.

    if is_done():
        return
    (Worker.current or Worker()).work(None if timeout is None else timedelta(seconds=max(timeout, 0)), is_done)
    if timeout is not None and future in _awaited:
        raise TimeoutError(f"the future had not ended after {timeout} s")
    if timeout is None and _awaited and (future in _awaited or wait([future], CHAINED_CALL_SECONDS).not_done):
        raise DeadlockError("this run can never start in this test: its job may be paused or switched off")
