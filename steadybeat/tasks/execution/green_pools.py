"""Support for workers whose pool is gevent or eventlet.

In such a worker every thread is a greenlet, including Steadybeat's own. They share one OS thread, and each runs until
it blocks.
"""

import asyncio
import gc
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

from steadybeat.config import ConfigError

POOLS = ("gevent", "eventlet")
_PATCH_THEN_RUN = """
import runpy, sys
sys.path[:] = {path!r}
import celery
celery.maybe_patch_concurrency(["--pool={pool}"])
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
_LOOP = "_steadybeat_event_loop"


def library() -> str:
    """The name of the library that has monkey-patched this process's threads, or an empty string."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return "eventlet"
    return ""


def restart_patched(pool: str) -> NoReturn:
    """Replace this process with the same command. The standard library must be patched before anything imports it."""
    code = _PATCH_THEN_RUN.format(path=sys.path, pool=pool)
    os.execv(sys.executable, [sys.executable, "-P", "-c", code, *sys.argv])


def prepare_worker() -> None:
    if not library():
        raise ConfigError(
            "a gevent or eventlet pool needs the standard library patched; "
            "choose it on the command line, as in --pool gevent, and not with worker_pool"
        )
    _keep_event_loops_apart()


def current() -> Any:
    """The calling greenlet, or None where threads are real."""
    return import_module("greenlet").getcurrent() if library() else None


def of_thread(ident: int) -> Any:
    """Find a thread's greenlet. This scans all objects and is slow, but neither library offers a lookup."""
    kind = import_module("greenlet").greenlet
    return next((each for each in gc.get_objects() if id(each) == ident and isinstance(each, kind)), None)


def raise_in(greenlet: Any, error: BaseException, *, only_if: Callable[[], bool] = lambda: True) -> None:
    """Raise `error` in the greenlet at the point where it is blocked, once the caller yields to the hub."""

    def throw() -> None:
        if greenlet and only_if():
            greenlet.throw(error)

    if library() == "gevent":
        _hub().loop.run_callback(throw)
    else:
        _hub().schedule_call_global(0, throw)


def clear_daemon_flag() -> None:
    """Greenlets count as daemon threads. Threads started here would inherit that, and outlive a stopped run."""
    if library():
        thread: Any = threading.current_thread()
        thread.__class__ = _never_a_daemon(thread.__class__)


@cache
def _never_a_daemon(kind: type) -> Any:
    return kind if getattr(kind, "daemon", None) is False else type(kind.__name__, (kind,), {"daemon": False})


def is_kill(error: BaseException | None) -> bool:
    """Whether this is the exception with which Celery terminates a task in these pools."""
    return bool(library()) and isinstance(error, import_module("greenlet").GreenletExit)


def repeat_on_a_real_thread(seconds: float, function: Callable[[], None]) -> None:
    """Call `function` periodically on an OS thread, which keeps running while a greenlet computes or blocks.

    The function must not log, nor take any other lock that greenlets use.
    """
    sleep = _original("time", "sleep")

    def repeat() -> None:
        while True:
            sleep(seconds)
            function()

    _original("_thread", "start_new_thread")(repeat, ())


def _keep_event_loops_apart() -> None:
    """Give each greenlet its own running asyncio loop. Python tracks only one for each OS thread.

    Without this, while one task waited in `asyncio.run`, no other task could start a loop, and Django would refuse
    every query.
    """
    hub = _hub() if library() == "gevent" else _hub().greenlet

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if target is hub:
            setattr(origin, _LOOP, asyncio._get_running_loop())
            asyncio._set_running_loop(None)
        elif origin is hub:
            asyncio._set_running_loop(getattr(target, _LOOP, None))
        if previous_tracer:
            previous_tracer(event, greenlets)

    previous_tracer = import_module("greenlet").settrace(on_switch)


def _hub() -> Any:
    return import_module("gevent" if library() == "gevent" else "eventlet.hubs").get_hub()


def _original(module: str, name: str) -> Any:
    if library() == "gevent":
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(sys.modules["eventlet.patcher"].original(module), name)
