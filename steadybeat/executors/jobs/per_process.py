"""Which jobs may have several runs in one process."""

import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache

from steadybeat.executors.contract import Executor
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import Problem, field_problem
from steadybeat.executors.registry import CELERY_PREFIX, registry


@lru_cache(256)
def _is_coroutine_function(body: Callable[..., object]) -> bool:
    return inspect.iscoroutinefunction(body)


def is_async(executor: type[Executor]) -> bool:
    """Whether the executor's body is an `async def`."""
    body = executor.do_execute if executor.execute is Executor.execute else executor.execute
    return _is_coroutine_function(body)


def problems(job: str, executor: str, per_process: int) -> Iterator[Problem]:
    found = registry.find(executor)
    if per_process == 1 or (found and is_async(found)):
        return
    if executor.startswith(CELERY_PREFIX):
        why = "this job runs a plain Celery task"
    elif found:
        why = f'that of "{executor}" is not'
    else:
        why = f'"{executor}" is not loaded here; load its module with STEADYBEAT_MODULES'
    yield field_problem(job, "per_process", f"needs an executor whose body is async, and {why}", per_process)


def conflicts(job: str, policy: Policy) -> Iterator[Problem]:
    """The other policies under which runs would go one at a time after all."""
    if policy.per_process == 1:
        return
    if policy.broadcast or policy.shards:
        yield field_problem(job, "per_process", "has no effect with shards or a broadcast", policy.per_process)
    elif not policy.runs_side_by_side:
        message = 'has no effect while runs take turns; set overlap to "allow", or set concurrency'
        yield field_problem(job, "per_process", message, policy.per_process)
