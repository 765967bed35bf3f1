"""What an `EnqueuedRun` asks of the ledger."""

import asyncio
import uuid
from typing import Any

from asgiref.sync import sync_to_async

from steadybeat.executors.pools.future import DeadlockError
from steadybeat.ledger import queries
from steadybeat.tasks import run_job
from steadybeat.tasks.testing.detection import is_in_callers_transaction, is_under_test


def status(run_id: uuid.UUID) -> str:
    return str(queries.latest_attempt(queries.get_run(run_id)).status)


def get(run_id: uuid.UUID, timeout: float | None) -> Any:
    if is_in_callers_transaction():
        run = queries.latest_attempt(queries.get_run(run_id))
        if run.is_finished:
            return run_job.output_of(run)
        raise DeadlockError("a run cannot start before its transaction commits; call get() after the transaction")
    future = run_job.follow(run_id)
    try:
        return future.get(timeout)
    finally:
        future.cancel()


async def aget(run_id: uuid.UUID, timeout: float | None) -> Any:
    if is_under_test():  # There the timeout counts on the test's clock.
        return await sync_to_async(get)(run_id, timeout)
    return await asyncio.wait_for(run_job.follow(run_id), timeout)
