"""What `enqueue` returns."""

import asyncio
import uuid
from typing import Any

from asgiref.sync import sync_to_async

from steadybeat.executors.pools.future import DeadlockError
from steadybeat.ledger import queries
from steadybeat.ledger.db import database
from steadybeat.tasks import run_job


class EnqueuedRun:
    """An enqueued run, with its retries."""

    def __init__(self, run_id: uuid.UUID, job_name: str) -> None:
        self._run_id = run_id
        self.job_name = job_name
        """The name of its job."""

    def __repr__(self) -> str:
        return f"<EnqueuedRun {self.id} of {self.job_name!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EnqueuedRun) and other._run_id == self._run_id

    def __hash__(self) -> int:
        return hash(self._run_id)

    @property
    def id(self) -> str:
        """The id of its first attempt."""
        return str(self._run_id)

    @property
    def status(self) -> str:
        """The status of its latest attempt, as the database has it now."""
        return str(queries.latest_attempt(queries.get_run(self._run_id)).status)

    async def astatus(self) -> str:
        """`status` for async code."""
        return await sync_to_async(lambda: self.status)()

    def get(self, timeout: float | None = None) -> Any:
        """Wait for the last attempt to end, and return its output.

        Raises RunFailedError if it did not succeed, and TimeoutError after `timeout` seconds, which leaves the run
        alone. Inside a transaction or another run, waiting could block this run, so that raises DeadlockError.
        """
        if database.connection().in_atomic_block:
            run = queries.latest_attempt(queries.get_run(self._run_id))
            if run.is_finished:
                return run_job.output_of(run)
            raise DeadlockError("a run cannot start before its transaction commits; call get() after the transaction")
        future = run_job.follow(self._run_id)
        try:
            return future.get(timeout)
        except TimeoutError:
            raise self._timed_out(timeout) from None
        finally:
            future.cancel()

    async def aget(self, timeout: float | None = None) -> Any:
        """`get` for async code."""
        try:
            return await asyncio.wait_for(run_job.follow(self._run_id), timeout)
        except TimeoutError:
            raise self._timed_out(timeout) from None

    def _timed_out(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f'run {self.id} of "{self.job_name}" had not ended after {timeout} s')
