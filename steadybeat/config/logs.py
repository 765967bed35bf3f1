"""The standalone app's log: readable lines, or one JSON object a line."""

import json
import logging
import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler
from typing import Protocol

import click

from steadybeat.config.options import ConfigError, flag_option, text_option

_LEVELS = ("debug", "info", "warning", "error", "critical")
_COLOURS = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}
_RUN_FIELDS = ("job", "run_id", "status")
_VERBOSE_LOGGERS = ("celery", "kombu", "amqp")
_TASK_LOGGERS = ("celery.task", "celery.redirected")
_SENSITIVE_LOGGERS = ("amqp", "apprise", "kombu", "urllib3")
"""At DEBUG level these log credentials, whole URLs or messages."""


class Run(Protocol):
    id: str
    job_name: str


def is_json() -> bool:
    return _choice("LOG_FORMAT", ("text", "json"), "text") == "json"


def console_level(default: int = logging.INFO) -> int:
    return logging.getLevelNamesMapping().get(_choice("LOG_LEVEL", _LEVELS, "").upper(), default)


def console_handler(default_level: int = logging.INFO, file: str | None = None) -> logging.Handler:
    handler = WatchedFileHandler(file, encoding="utf-8") if file else _Console(sys.__stdout__)
    in_colour = isinstance(handler, _Console) and handler.stream.isatty() and not os.environ.get("NO_COLOR")
    handler.setFormatter(_JsonFormatter() if is_json() else _TextFormatter(in_colour=in_colour))
    handler.setLevel(console_level(default_level))
    return handler


def configure(current_run: Callable[[], Run | None], default_level: int, file: str | None = None) -> None:
    """Configure the root logger, replacing its handlers. `current_run` gives the run that is executing, if any."""
    shows_bodies = flag_option("LOG_RUN_OUTPUT", default=True)

    def attribute_to_run(record: logging.LogRecord) -> bool:
        if (run := current_run()) is None or record.name == "steadybeat.runs":
            return True
        vars(record).update(job=run.job_name, run_id=run.id)
        return shows_bodies or record.name.startswith("steadybeat.")

    handler = console_handler(default_level, file)
    handler.addFilter(attribute_to_run)
    # A run's log is fed from the root logger, and must not depend on the console's log level.
    level = min(handler.level, logging.INFO)
    logging.basicConfig(handlers=[handler], level=level, force=True)
    for name in _VERBOSE_LOGGERS:
        logging.getLogger(name).setLevel(logging.DEBUG if level == logging.DEBUG else logging.WARNING)
    for name in _TASK_LOGGERS:
        logging.getLogger(name).setLevel(level)
    for logger in map(logging.getLogger, _SENSITIVE_LOGGERS):
        logger.setLevel(max(logger.level, logging.INFO))


class _Console(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        # If the terminal or pipe is closed, there is nowhere to report the error.
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


class _TextFormatter(logging.Formatter):
    def __init__(self, *, in_colour: bool) -> None:
        super().__init__()
        self._in_colour = in_colour

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record).rstrip().expandtabs()
        if hasattr(record, "job") and not hasattr(record, "status"):
            text = f"[{record.job}] {text}"
        level = f"{record.levelname.lower():<7}"
        if self._in_colour:
            level = click.style(level, fg=_COLOURS.get(record.levelname), dim=record.levelno <= logging.INFO)
        # Indent continuation lines, so that a message cannot forge a log entry.
        body = "\n    ".join(map(_printable, text.split("\n")))
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level} {body}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        } | {field: getattr(record, field) for field in _RUN_FIELDS if hasattr(record, field)}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def _printable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in line)


def _choice(option: str, allowed: tuple[str, ...], default: str) -> str:
    value = text_option(option)
    if value and value.lower() not in allowed:
        raise ConfigError(f'STEADYBEAT_{option} is "{value}"; use one of {", ".join(allowed)}')
    return value.lower() or default
