"""How `logging` is set up in this process."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple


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
        self._loggers = {logger: LoggerState.of(logger) for logger in all_loggers()}
        self._handlers = list({handler: None for state in self._loggers.values() for handler in state.handlers})
        self._rest = self._read_the_rest()
        # Comparing these with their copies takes no Python code, and a process has hundreds of loggers.
        self._containers: list[Any] = [logging.root.manager.loggerDict]
        self._containers += [each for one in self._loggers for each in (vars(one), one.handlers, one.filters)]
        self._copies = [container.copy() for container in self._containers]

    def is_current(self) -> bool:
        return self._containers == self._copies and self._rest == self._read_the_rest()

    def restore(self, imported: Mapping[logging.Logger, LoggerState]) -> bool:
        """False if a handler was closed for good. `imported` are the loggers that modules have set up."""
        for logger in all_loggers():
            (self._loggers.get(logger) or imported.get(logger) or LoggerState()).apply_to(logger)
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
