"""What `enqueue` returns. Importing this module needs no settings."""

import uuid
from types import ModuleType
from typing import Any

from asgiref.sync import sync_to_async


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
        return str(_following().status(self._run_id))

    async def astatus(self) -> str:
        """`status` for async code."""
        return await sync_to_async(lambda: self.status)()

    def get(self, timeout: float | None = None) -> Any:
        """Wait for the last attempt to end, and return its output.

        Raises RunFailedError if it did not succeed, and TimeoutError after `timeout` seconds, which leaves the run
        alone. Inside a transaction or another run, waiting could block this run, so that raises DeadlockError.
        """
        try:
            return _following().get(self._run_id, timeout)
        except TimeoutError:
            raise self._timed_out(timeout) from None

    async def aget(self, timeout: float | None = None) -> Any:
        """`get` for async code."""
        try:
            return await _following().aget(self._run_id, timeout)
        except TimeoutError:
            raise self._timed_out(timeout) from None

    def _timed_out(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f'run {self.id} of "{self.job_name}" had not ended after {timeout} s')


def _following() -> ModuleType:
    from steadybeat.tasks.enqueuing import following  # Needs Django to be set up.

    return following
