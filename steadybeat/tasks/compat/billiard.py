"""billiard's private and version-bound names."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import billiard

from steadybeat.tasks.compat.required_names import require, require_members

_common: Any = import_module("billiard.common")
_pool: Any = import_module("billiard.pool")
_process: Any = import_module("billiard.process")


def forks_by_default() -> bool:
    return bool(billiard.get_start_method() == "fork")


def keep_spawned_processes_from_logging() -> None:
    """Otherwise each spawned process sets up its own log on stderr."""
    os.environ.pop("_MP_FORK_LOGLEVEL_", None)


def is_being_terminated() -> bool:
    return bool(_common._should_have_exited[0])


def recycle_exit_status() -> int:
    """The pool replaces a process that exits with this status, and logs no error."""
    return int(_pool.EX_RECYCLE)


def processes_of(pool: Any) -> list[Any]:
    return list(getattr(pool, "_pool", ()))


def is_alive(process: Any) -> bool:
    return bool(process._is_alive())


def is_pool_process() -> bool:
    return isinstance(_work_loop(), _pool.Worker)


def initializer_arguments() -> tuple[Any, ...]:
    """Call in a pool process."""
    return tuple(_work_loop().initargs)


def exit_after_last_result(is_last: Callable[[], bool], exit_process: Callable[[Callable[[], bool]], None]) -> None:
    """Call in a pool process. `exit_process` gets a function that says whether the pool has read all results."""
    loop = _work_loop()
    put = loop.outq.put
    results = 0

    def put_then_exit(message: tuple[int, tuple[Any, ...]]) -> None:
        nonlocal results
        kind, details = message
        exits = kind == _pool.READY and is_last()
        # The last item identifies the process that is free again. Without it, the pool sends this process no more
        # tasks.
        put((kind, (*details[:-1], None)) if exits else message)
        results += kind == _pool.READY
        if exits:
            exit_process(lambda: loop.on_ready_counter.value >= results)

    loop.outq.put = put_then_exit


def _work_loop() -> Any:
    return getattr(_process.current_process(), "_target", None)


def check() -> None:
    require("billiard", "billiard.common:_should_have_exited", "billiard.pool:EX_RECYCLE", "billiard.pool:READY")
    require("billiard", "billiard.process:BaseProcess._is_alive")
    require_members("billiard", "billiard.process:BaseProcess", "_target")
    require_members("billiard", "billiard.pool:Worker", "outq", "on_ready_counter", "initargs")
    require_members("billiard", "billiard.pool:Pool", "_pool", "maintain_pool", "handle_result_event")
