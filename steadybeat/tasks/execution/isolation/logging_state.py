"""Takes a snapshot of this process's `logging` configuration, and restores it."""

import logging
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

_assignments = 0
"""How often an attribute of any logger has been set."""


class LoggerState(NamedTuple):
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False
    handlers: tuple[logging.Handler, ...] = ()
    filters: tuple[Any, ...] = ()

    @classmethod
    def of(cls, logger: logging.Logger) -> "LoggerState":
        return cls(logger.level, logger.propagate, logger.disabled, tuple(logger.handlers), tuple(logger.filters))

    def apply_to(self, logger: logging.Logger) -> None:
        logger.level = self.level
        logger.propagate = self.propagate
        logger.disabled = self.disabled
        logger.handlers = list(self.handlers)
        logger.filters = list(self.filters)


class LoggingState:
    def __init__(self) -> None:
        _count_assignments()
        self._assignments = _assignments
        self._loggers = {logger: LoggerState.of(logger) for logger in all_loggers()}
        handlers = {handler for state in self._loggers.values() for handler in state.handlers}
        self._handlers = [handler for handler in handlers if type(handler) is not logging.NullHandler]
        self._globals_and_handlers = self._read_globals_and_handlers()
        lists = [each for logger in self._loggers for each in (logger.handlers, logger.filters)]
        self._empty_lists: list[list[Any]] = [each for each in lists if not each]
        self._other_lists: list[list[Any]] = [each for each in lists if each]
        self._copies = [each.copy() for each in self._other_lists]

    def is_current(self) -> bool:
        lists_match = not any(self._empty_lists) and self._other_lists == self._copies
        return (
            self._assignments == _assignments
            and lists_match
            and self._globals_and_handlers == self._read_globals_and_handlers()
        )

    def restore(self, imported: Mapping[logging.Logger, LoggerState]) -> bool:
        """Returns False if a handler was closed and cannot reopen. `imported` has the loggers that imports set up."""
        for logger in all_loggers():
            state = self._loggers.get(logger) or imported.get(logger) or LoggerState()
            if state != LoggerState.of(logger):
                state.apply_to(logger)
        disabled, logger_class, record_factory, handlers = self._globals_and_handlers
        logging.setLoggerClass(logger_class)
        logging.setLogRecordFactory(record_factory)
        logging.disable(disabled)  # This also clears each logger's cache of levels.
        for handler, (level, formatter, filters, stream, _) in zip(self._handlers, handlers, strict=True):
            handler.level = level
            handler.formatter = formatter
            handler.filters = list(filters)
            if stream:
                vars(handler)["stream"] = stream
        return all(
            _works(handler)
            for handler, (*_, was_closed) in zip(self._handlers, handlers, strict=True)
            if not was_closed
        )

    def _read_globals_and_handlers(self) -> tuple[Any, ...]:
        handlers = [
            (each.level, each.formatter, tuple(each.filters), _given_stream(each), _is_closed(each))
            for each in self._handlers
        ]
        return logging.root.manager.disable, logging.getLoggerClass(), logging.getLogRecordFactory(), handlers


@cache
def _count_assignments() -> None:
    """Count writes to loggers' attributes. Comparing hundreds of loggers would take longer than a short run."""

    def assign(logger: logging.Logger, name: str, value: Any) -> None:
        global _assignments
        _assignments += 1
        object.__setattr__(logger, name, value)

    logging.Logger.__setattr__ = assign  # type: ignore[method-assign, assignment]


def all_loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def _given_stream(handler: logging.Handler) -> Any:
    return None if isinstance(handler, logging.FileHandler) else vars(handler).get("stream")


def _is_closed(handler: logging.Handler) -> bool:
    return getattr(handler, "_closed", False)


def _works(handler: logging.Handler) -> bool:
    """`basicConfig(force=True)` and `dictConfig` close handlers, but most handlers still work after that."""
    reopens = isinstance(handler, logging.FileHandler) and handler.mode != "w"
    return not _is_closed(handler) or reopens or type(handler).close is logging.Handler.close
