"""Pools and futures. Importing this needs no settings; only `run_job` does."""

from typing import Any

from steadybeat.executors.pools.coroutines import virtual
from steadybeat.executors.pools.future import DeadlockError, Future, RunFailedError, all_of, any_of
from steadybeat.executors.pools.named import create_pool, get_pool, has_pool, run_async, shutdown_pool
from steadybeat.executors.pools.pool import Pool
from steadybeat.executors.pools.threads import cached, fixed, scheduled

__all__ = [
    "DeadlockError",
    "Future",
    "Pool",
    "RunFailedError",
    "all_of",
    "any_of",
    "cached",
    "create_pool",
    "fixed",
    "get_pool",
    "has_pool",
    "run_async",
    "run_job",
    "scheduled",
    "shutdown_pool",
    "virtual",
]


def run_job(name: str, *, idempotency_key: str = "") -> Future[Any]:
    """Run a job on the cluster now. The future gives the output of its last attempt, or raises RunFailedError."""
    import steadybeat.tasks.run_job  # Needs Django to be set up, unlike the rest of this module.

    return steadybeat.tasks.run_job.run_job(name, idempotency_key)
