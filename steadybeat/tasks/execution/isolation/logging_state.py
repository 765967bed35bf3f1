"""How `logging` is set up in this process."""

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
        logger.level, logger.propagate, logger.disabled = self.level, self.propagate, self.disabled
        logger.handlers, logger.filters = list(self.handlers), list(self.filters)


class LoggingState:
    def __init__(self) -> None:
        _count_assignments()
        self._assignments = _assignments
        self._loggers = {logger: LoggerState.of(logger) for logger in all_loggers()}
        handlers = {handler for state in self._loggers.values() for handler in state.handlers}
        self._handlers = [handler for handler in handlers if type(handler) is not logging.NullHandler]
        self._rest = self._read_the_rest()
        lists = [each for logger in self._loggers for each in (logger.handlers, logger.filters)]
        self._empty_lists: list[list[Any]] = [each for each in lists if not each]
        self._other_lists: list[list[Any]] = [each for each in lists if each]
        self._copies = [each.copy() for each in self._other_lists]

    def is_current(self) -> bool:
        are_lists_alike = not any(self._empty_lists) and self._other_lists == self._copies
        return self._assignments == _assignments and are_lists_alike and self._rest == self._read_the_rest()

    def restore(self, imported: Mapping[logging.Logger, LoggerState]) -> bool:
        """False if a handler was closed for good. `imported` are the loggers that modules have set up."""
        for logger in all_loggers():
            state = self._loggers.get(logger) or imported.get(logger) or LoggerState()
            if state != LoggerState.of(logger):
                state.apply_to(logger)
        disabled, logger_class, record_factory, handlers = self._rest
        logging.setLoggerClass(logger_class)
        logging.setLogRecordFactory(record_factory)
        logging.disable(disabled)  # This also clears each logger's cache of levels.
        for handler, (level, formatter, filters, stream, _) in zip(self._handlers, handlers, strict=True):
            handler.level, handler.formatter, handler.filters = level, formatter, list(filters)
            if stream:
                vars(handler)["stream"] = stream
        return all(
            _works(handler)
            for handler, (*_, was_closed) in zip(self._handlers, handlers, strict=True)
            if not was_closed
        )

    def _read_the_rest(self) -> tuple[Any, ...]:
        handlers = [
            (each.level, each.formatter, tuple(each.filters), _given_stream(each), _is_closed(each))
            for each in self._handlers
        ]
        return logging.root.manager.disable, logging.getLoggerClass(), logging.getLogRecordFactory(), handlers


@cache
def _count_assignments() -> None:
    """A process has hundreds of loggers. Comparing their attributes would cost more than a short run does."""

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
    """`basicConfig(force=True)` and `dictConfig` close handlers, which to most of them makes no difference."""
    reopens = isinstance(handler, logging.FileHandler) and handler.mode != "w"
    return not _is_closed(handler) or reopens or type(handler).close is logging.Handler.close
