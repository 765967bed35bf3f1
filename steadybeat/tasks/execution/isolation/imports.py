"""Records the changes that modules make to the process while they are imported.

A module is imported only once, so its changes must be applied again after the importing run's state is rolled back.
"""

import importlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from steadybeat.tasks.execution.isolation.logging_state import LoggerState

effects: list[Callable[[], object]] = []
"""Each function reapplies one addition to `sys.path`, the warnings filters or the environment."""
loggers: dict[logging.Logger, LoggerState] = {}

_importing_threads: set[int] = set()


@cache
def watch() -> None:
    # Python has no hook for the end of an import.
    machinery: Any = importlib._bootstrap
    find_and_load = machinery._find_and_load

    def find_and_load_watched(*arguments: Any) -> Any:
        if arguments[0] in sys.modules or threading.get_ident() in _importing_threads:
            return find_and_load(*arguments)
        with _recording_effects():
            return find_and_load(*arguments)

    # Use importlib's file name, because tracebacks and warnings skip the frames of that file.
    code = find_and_load_watched.__code__
    find_and_load_watched.__code__ = code.replace(co_filename=find_and_load.__code__.co_filename)
    machinery._find_and_load = find_and_load_watched


@contextmanager
def _recording_effects() -> Iterator[None]:
    known_loggers = logging.root.manager.loggerDict.copy()
    path = list(sys.path)
    filters = list(warnings.filters)
    environment = raw_environment().copy()
    _importing_threads.add(threading.get_ident())
    modules = len(sys.modules)
    try:
        yield
    finally:
        _importing_threads.discard(threading.get_ident())
        if len(sys.modules) != modules:
            _record_additions(lambda: sys.path, path)
            _record_additions(lambda: warnings.filters, filters)
            for name, value in raw_environment().copy().items() - environment.items():
                effects.append(partial(os.environb.__setitem__, name, value))
            for name_, logger in logging.root.manager.loggerDict.copy().items():
                if isinstance(logger, logging.Logger) and known_loggers.get(name_) is not logger:
                    loggers[logger] = LoggerState.of(logger)


def raw_environment() -> dict[bytes, bytes]:
    """`os.environ` decodes each entry on each access, which would cost more than all the other comparisons."""
    return os.environb._data  # type: ignore[attr-defined, no-any-return]


def _record_additions(current: Callable[[], Any], before: list[Any]) -> None:
    def add(entry: Any, *, in_front: bool) -> None:
        if entry not in current():
            current().insert(0 if in_front else len(current()), entry)

    after = list(current())
    first_old = next((at for at, entry in enumerate(after) if entry in before), 0)
    effects.extend(partial(add, entry, in_front=True) for entry in reversed(after[:first_old]))
    effects.extend(partial(add, entry, in_front=False) for entry in after[first_old:] if entry not in before)
