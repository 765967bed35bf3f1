"""The process-wide settings that a body can change, and how to read and restore each."""

import _signal  # type: ignore[import-not-found]
import asyncio
import gc
import locale
import multiprocessing.context
import os
import resource
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from steadybeat.tasks.execution import subprocesses
from steadybeat.tasks.execution.active_run import INTERRUPT_SIGNAL
from steadybeat.tasks.execution.isolation import imports
from steadybeat.tasks.execution.isolation.logging_state import LoggingState

_ENVIRON = os.environ
_SIGNALS = [number for number in range(1, 32) if number not in (signal.SIGKILL, signal.SIGSTOP, INTERRUPT_SIGNAL)]
_LIMITS = sorted(
    {getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")} - {subprocesses.MARK_LIMIT}
)


class ProcessState:
    """A snapshot of the settings, taken on creation. For the main thread only."""

    def __init__(self) -> None:
        self._values = [setting.read() for setting in _SETTINGS]
        self._logging = LoggingState()
        self._imports = len(imports.effects)

    def is_current(self) -> bool:
        return self._values == [setting.read() for setting in _SETTINGS] and self._logging.is_current()

    def restore(self) -> bool:
        """Restore the snapshot, but keep what imports have set up since. False if a setting cannot be restored."""
        is_restored = self._logging.is_current() or self._logging.restore(imports.loggers)
        for setting, value in zip(_SETTINGS, self._values, strict=True):
            try:
                if setting.read() != value:
                    setting.write(value)
            except (OSError, ValueError, locale.Error):
                is_restored = False
        for reapply in imports.effects[self._imports :]:
            reapply()
        time.tzset()
        return is_restored


def privileges() -> tuple[Any, ...]:
    """The priority, user, group and hard limits, which a process can give up but not regain."""
    hard_limits = [hard for _, hard in map(resource.getrlimit, _LIMITS)]
    return os.getpriority(os.PRIO_PROCESS, 0), os.geteuid(), os.getegid(), hard_limits


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _attributes(owner: object, *names: str) -> _Setting:
    def write(values: tuple[Any, ...]) -> None:
        for name, value in zip(names, values if len(names) > 1 else [values], strict=True):
            setattr(owner, name, value)

    read = attrgetter(*names)
    return _Setting(lambda: read(owner), write)


def _list(owner: object, name: str) -> _Setting:
    def write(entries: list[Any]) -> None:
        if owner is warnings:
            warnings.resetwarnings()  # Otherwise Python keeps using its cache of the old filters.
        setattr(owner, name, list(entries))

    return _Setting(lambda: list(getattr(owner, name)), write)


def _each(keys: list[int], read: Callable[[int], Any], write: Callable[[int, Any], object]) -> _Setting:
    def write_changed(values: list[Any]) -> None:
        for key, value in zip(keys, values, strict=True):
            if value is not None and read(key) != value:
                write(key, value)

    return _Setting(lambda: list(map(read, keys)), write_changed)


def _read_folder() -> str:
    try:
        return os.getcwd()  # noqa: PTH109 - a Path takes several times as long
    except OSError:
        return ""  # It has been deleted.


def _read_umask() -> int:
    # The umask can only be read by setting it. For that moment, other threads get a strict one.
    os.umask(umask := os.umask(0o077))
    return umask


def _write_environment(saved: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - saved.keys():
        del os.environb[name]
    os.environb.update(saved.items() - os.environb.items())


def _read_event_loop() -> tuple[Any, dict[str, Any]]:
    # The public functions would create a policy and a loop.
    policy = asyncio.events._event_loop_policy  # type: ignore[attr-defined]
    return policy, dict(vars(policy._local)) if hasattr(policy, "_local") else {}


def _write_event_loop(saved: tuple[Any, dict[str, Any]]) -> None:
    policy, of_thread = saved
    asyncio.events._event_loop_policy = policy  # type: ignore[attr-defined]
    if hasattr(policy, "_local"):
        vars(policy._local).clear()
        vars(policy._local).update(of_thread)


def _write_identity(_: object) -> None:
    raise PermissionError("a process cannot take back its priority, its user or its group")


_SETTINGS = [
    # Restore the timer before the signal handlers, or it could fire without its handler.
    _Setting(lambda: signal.getitimer(signal.ITIMER_REAL), lambda timer: signal.setitimer(signal.ITIMER_REAL, *timer)),
    # The `signal` module wraps these two to return enums, at thirty times the cost.
    _each(_SIGNALS, _signal.getsignal, _signal.signal),
    _Setting(
        lambda: _signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        lambda mask: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
    ),
    _Setting(_read_folder, os.chdir),
    _Setting(_read_umask, os.umask),
    _Setting(lambda: id(os.environ), lambda _: setattr(os, "environ", _ENVIRON)),
    _Setting(lambda: imports.raw_environment().copy(), _write_environment),
    _Setting(lambda: time.tzname, lambda _: time.tzset()),
    _Setting(lambda: locale.setlocale(locale.LC_ALL), lambda name: locale.setlocale(locale.LC_ALL, name)),
    _attributes(sys, "stdin", "stdout", "stderr", "excepthook", "unraisablehook"),
    _attributes(threading, "excepthook"),
    _attributes(warnings, "showwarning", "formatwarning"),
    _attributes(multiprocessing.context._default_context, "_actual_context"),
    _list(sys, "path"),
    _list(sys, "argv"),
    _list(warnings, "filters"),
    _Setting(_read_event_loop, _write_event_loop),
    _Setting(socket.getdefaulttimeout, socket.setdefaulttimeout),
    _Setting(sys.getrecursionlimit, sys.setrecursionlimit),
    _Setting(sys.getswitchinterval, sys.setswitchinterval),
    _Setting(sys.get_int_max_str_digits, sys.set_int_max_str_digits),
    _Setting(gc.isenabled, lambda is_on: gc.enable() if is_on else gc.disable()),
    _Setting(gc.get_threshold, lambda thresholds: gc.set_threshold(*thresholds)),
    _each(_LIMITS, resource.getrlimit, resource.setrlimit),
    _Setting(lambda: (os.getpriority(os.PRIO_PROCESS, 0), os.geteuid(), os.getegid()), _write_identity),
]
if sys.platform == "linux":
    _SETTINGS.append(_Setting(lambda: os.sched_getaffinity(0), lambda cores: os.sched_setaffinity(0, cores)))
