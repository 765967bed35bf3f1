"""Pools and futures, for concurrent work inside one process. Only `run_job` needs Django to be set up."""

from typing import Any

from steadybeat.executors.jobs.parameters import Parameters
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


def run_job(name: str, *, settings: Parameters | None = None, idempotency_key: str = "") -> Future[Any]:
    """Start a manual run of a job on the cluster, and return a future for its output.

    `settings` lie over those of the job, for this run alone. If they do not fit, this raises InvalidJobError.

    The future follows retries. It gives the output of the last attempt, or raises RunFailedError if that attempt did
    not succeed. A second call with the same `idempotency_key` within a day follows the earlier run instead of starting
    another. Django must be set up. Inside a run, waiting for the future raises DeadlockError.
    """
    import steadybeat.tasks.run_job  # Needs Django to be set up, unlike the rest of this module.

    return steadybeat.tasks.run_job.run_job(name, settings, idempotency_key)
