"""The errors that calls from application code raise. Importing them needs no settings."""

from steadybeat.executors.checkpoints import CheckpointError
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.outputs import IncompleteOutputError
from steadybeat.executors.pools.future import DeadlockError, RunFailedError
from steadybeat.ledger.errors import NotFoundError, RefusedError

__all__ = [
    "CheckpointError",
    "DeadlockError",
    "IncompleteOutputError",
    "InvalidJobError",
    "NotFoundError",
    "RefusedError",
    "RunFailedError",
]
