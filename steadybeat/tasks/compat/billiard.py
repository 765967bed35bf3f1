"""billiard's private and version-bound names."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import billiard

from steadybeat.tasks.compat import require, require_members

_common: Any = import_module("billiard.common")
_pool: Any = import_module("billiard.pool")
_process: Any = import_module("billiard.process")


def forks_by_default() -> bool:
    return bool(billiard.get_start_method() == "fork")


def keep_spawned_processes_from_logging() -> None:
    """Otherwise each one sets up a log of its own, on stderr."""
    os.environ.pop("_MP_FORK_LOGLEVEL_", None)


def is_being_terminated() -> bool:
    return bool(_common._should_have_exited[0])


def status_to_be_replaced() -> int:
    """The pool does not complain of a process that exits with it."""
    return int(_pool.EX_RECYCLE)


def processes_of(pool: Any) -> list[Any]:
    return list(getattr(pool, "_pool", ()))


def is_alive(process: Any) -> bool:
    return bool(process._is_alive())


def is_pool_process() -> bool:
    return isinstance(_work_loop(), _pool.Worker)


def initializer_arguments() -> tuple[Any, ...]:
    """In a process of a pool."""
    return tuple(_work_loop().initargs)


def leave_after_last_result(is_last: Callable[[], bool], leave: Callable[[Callable[[], bool]], None]) -> None:
    """In a process of a pool. `leave` is given a way to ask whether the pool has read all its results."""
    loop = _work_loop()
    put, results = loop.outq.put, 0

    def put_then_leave(message: tuple[int, tuple[Any, ...]]) -> None:
        nonlocal results
        kind, details = message
        leaves = kind == _pool.READY and is_last()
        # The last detail names the process that is free again. Without it, the pool sends this one nothing more.
        put((kind, (*details[:-1], None)) if leaves else message)
        results += kind == _pool.READY
        if leaves:
            leave(lambda: loop.on_ready_counter.value >= results)

    loop.outq.put = put_then_leave


def _work_loop() -> Any:
    return getattr(_process.current_process(), "_target", None)


def check() -> None:
    require("billiard", "billiard.common:_should_have_exited", "billiard.pool:EX_RECYCLE", "billiard.pool:READY")
    require("billiard", "billiard.process:BaseProcess._is_alive")
    require_members("billiard", "billiard.process:BaseProcess", "_target")
    require_members("billiard", "billiard.pool:Worker", "outq", "on_ready_counter", "initargs")
    require_members("billiard", "billiard.pool:Pool", "_pool", "maintain_pool", "handle_result_event")
