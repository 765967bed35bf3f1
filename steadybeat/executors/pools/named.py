"""This process's pools by name, and `run_async`."""

import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from steadybeat.executors.pools.coroutines import VirtualPool, virtual
from steadybeat.executors.pools.future import Future
from steadybeat.executors.pools.pool import Pool
from steadybeat.executors.text import suggestion

T = TypeVar("T")
P = TypeVar("P", bound=Pool)

DEFAULT = "default"

_named: dict[str, Pool] = {}
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@overload
def create_pool(name: str) -> VirtualPool: ...
@overload
def create_pool(name: str, kind: P) -> P: ...
def create_pool(name: str, kind: Pool | None = None) -> Pool:
    """Register a pool under a name in this process, and return it.

    `kind` is a pool such as `fixed(4)`, by default `virtual()`. If the name already has a pool of the same kind, that
    pool is returned. If it has another kind, this raises ValueError.
    """
    kind = virtual() if kind is None else kind
    if not isinstance(kind, Pool):
        raise TypeError(f"a pool's kind is virtual(), fixed(n), cached() or scheduled(), not {kind!r}")
    with _lock:
        if not has_pool(name):
            _named[name] = kind
        if (existing := _named[name]).kind != kind.kind:
            raise ValueError(f'pool "{name}" is {existing.kind} already; shut it down to make it {kind.kind}')
        return existing


def get_pool(name: str = DEFAULT) -> Pool:
    """Return the pool with this name, or raise LookupError. The default pool is created when it is first needed."""
    with _lock:
        if has_pool(name):
            return _named[name]
        if name == DEFAULT:
            return create_pool(name)
        raise LookupError(f'no pool "{name}" in this process{suggestion(name, _named) or "; call create_pool first"}')


def has_pool(name: str) -> bool:
    """Return whether this process has a pool of this name that has not been shut down."""
    pool = _named.get(name)
    return pool is not None and not pool.is_shut_down


def shutdown_pool(name: str, *, wait: bool = True, cancel_futures: bool = False) -> None:
    """Shut down the pool with this name, if there is one, and free the name. See `Pool.shutdown` for the options."""
    with _lock:
        pool = _named.pop(name, None)
    if pool:
        pool.shutdown(wait, cancel_futures=cancel_futures)


@overload
def run_async(fn: Callable[..., Awaitable[T]], /, *args: Any, pool: str | Pool = ..., **kwargs: Any) -> Future[T]: ...
@overload
def run_async(fn: Callable[..., T], /, *args: Any, pool: str | Pool = ..., **kwargs: Any) -> Future[T]: ...
def run_async(fn: Callable[..., Any], /, *args: Any, pool: str | Pool = DEFAULT, **kwargs: Any) -> Future[Any]:
    """Call a plain or `async` function in a pool, and return a future for its result.

    `pool` is a pool or its name; all other arguments are passed to `fn`. Inside a run, what the call notes and logs
    goes to that run's log.
    """
    if inspect.iscoroutine(fn):
        fn.close()
        raise TypeError(f"run_async takes the function and its arguments: run_async({fn.__name__}, ...)")
    return (get_pool(pool) if isinstance(pool, str) else pool).submit(fn, *args, **kwargs)


Future.submit_chained_calls_with(run_async)
