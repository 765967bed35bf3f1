"""Copies what a run prints to the run's log and the worker's log, in whole lines."""

import codecs
import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

from steadybeat.executors import ownership
from steadybeat.executors.context import RunContext
from steadybeat.executors.runtime import log_capture

UNFINISHED_LIMIT = 1024 * 1024
BURST_LINES = 100
"""More lines at once become one record in the worker's log. A record for each would slow a subprocess down."""
_LEVELS = {1: logging.INFO, 2: logging.WARNING}
"""In the run's log, by file descriptor. Celery's own redirection gives both streams one level, WARNING by default."""

_forwarding: set[int] = set()
"""The threads that are inside a log handler now. A handler that writes to these streams would recurse."""


class Lines:
    """Buffers one writer's output into lines. Only whole lines are masked, since half a secret would not match."""

    def __init__(self, run: RunContext | None, forward: Callable[[str], object], level: int = logging.INFO) -> None:
        self._run = run
        self._forward = forward
        self._level = level
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unfinished = ""

    @property
    def is_unfinished(self) -> bool:
        return bool(self._unfinished or self._decoder.getstate()[0])

    def write(self, data: str | bytes) -> None:
        text = data if isinstance(data, str) else self._decoder.decode(data)
        lines, _, self._unfinished = (self._unfinished + text).rpartition("\n")
        # One print makes one note. Bytes are split by line, because a pipe's chunk boundaries are arbitrary.
        self._emit(lines, line_by_line=not isinstance(data, str))
        if len(self._unfinished) > UNFINISHED_LIMIT:
            text = ownership.masked(self._unfinished, self._run)
            self._emit(text[: -UNFINISHED_LIMIT // 2])
            self._unfinished = text[-UNFINISHED_LIMIT // 2 :]

    def flush(self) -> None:
        text = self._unfinished + self._decoder.decode(b"", final=True)
        self._unfinished = ""
        self._emit(text)

    def _emit(self, text: str, *, line_by_line: bool = False) -> None:
        if not text.strip():
            return
        text = ownership.masked(text, self._run)
        notes = [note.removesuffix("\r") for note in (text.split("\n") if line_by_line else [text]) if note.strip()]
        if self._run:
            for note in notes:
                self._run.host.note(note, self._level, is_printed=True)
        _forwarding.add(threading.get_ident())
        try:
            with ownership.attributed_to(self._run), log_capture.already_noted(), suppress(OSError):
                for record in notes if len(notes) <= BURST_LINES else [text]:
                    self._forward(record)
        finally:
            _forwarding.discard(threading.get_ident())


class PrintLog(io.TextIOBase):
    """Replaces stdout and stderr. Celery's own proxy logs each write, and `print(a, b)` makes four writes."""

    encoding = "utf-8"
    errors = "backslashreplace"

    def __init__(self, forward: Callable[[str], object], level: int = logging.INFO) -> None:
        self.forward = forward
        self.buffer = _Buffer(self)
        self._level = level
        self._pid = os.getpid()
        self._unfinished: dict[tuple[RunContext | None, int], Lines] = {}

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def close(self) -> None:
        """Does nothing, because later runs need the stream."""

    def detach(self) -> Any:
        return self.buffer

    def reconfigure(self, **_: Any) -> None:
        """Does nothing. Scripts call this to get UTF-8 or line buffering, and the stream has both already."""

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() takes text, not {type(text).__name__}")
        self.take(text)
        return len(text)

    def take(self, data: str | bytes) -> None:
        if threading.get_ident() in _forwarding:
            return
        run = ownership.active_run()
        writer = run, threading.get_ident()
        # A forked child does not log the line itself: the parent captures its output and logs that.
        is_fork = run and os.getpid() != self._pid
        lines = self._unfinished.pop(writer, None) or Lines(run, str if is_fork else self.forward, self._level)
        lines.write(data)
        if lines.is_unfinished:
            self._unfinished[writer] = lines

    def flush(self) -> None:
        """Log the unfinished lines of all the current run's threads, but only once its body has ended."""
        # At exit the greenlets are gone, and an error here would become the worker's exit status.
        if not self._unfinished or (sys.is_finalizing() and "greenlet" in sys.modules):
            return
        run = ownership.active_run()
        # Before the body ends, an unfinished line may hold the first half of a secret.
        if threading.get_ident() not in _forwarding and (run is None or log_capture.is_ending()):
            for writer in list(self._unfinished):
                if writer[0] is run and (lines := self._unfinished.pop(writer, None)):
                    lines.flush()


class _Buffer(io.BufferedIOBase):
    def __init__(self, stream: PrintLog) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def close(self) -> None:
        """Does nothing. A `TextIOWrapper` around this buffer calls it when it is garbage-collected."""

    def write(self, data: Any) -> int:
        self._stream.take(chunk := bytes(memoryview(data)))
        return len(chunk)


class _HostStream(PrintLog):
    """Wraps a host project's stream, which still receives all output. Output from outside runs is not line-buffered."""

    def __init__(self, stream: Any, descriptor: int) -> None:
        super().__init__(lambda text: stream.write(f"{text}\n"), _LEVELS[descriptor])
        self._stream = stream
        self._descriptor = descriptor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return bool(self._stream.isatty())

    def take(self, data: str | bytes) -> None:
        if ownership.active_run():
            super().take(data)
        elif isinstance(data, str):
            self._stream.write(ownership.masked(data, None))
        elif hasattr(self._stream, "buffer"):
            self._stream.buffer.write(data)
        else:
            self._stream.write(data.decode(errors="backslashreplace"))

    def flush(self) -> None:
        super().flush()
        with suppress(ValueError):  # It was closed.
            self._stream.flush()


def wrap_streams() -> bool:
    """Wrap stdout and stderr so that what runs print is masked and logged. True if either needed wrapping."""
    unwrapped = [
        (name, number) for name, number in (("stdout", 1), ("stderr", 2)) if _needs_wrapping(getattr(sys, name))
    ]
    for name, number in unwrapped:
        setattr(sys, name, _HostStream(getattr(sys, name), number))
    return bool(unwrapped)


@contextmanager
def wrapped_streams() -> Iterator[None]:
    """As `wrap_streams`, but only within the block, and for whatever streams a test runner has put in place."""
    stdout, stderr = (
        stream if isinstance(stream, PrintLog) else _HostStream(stream or io.StringIO(), number)
        for number, stream in ((1, sys.stdout), (2, sys.stderr))
    )
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


def _needs_wrapping(stream: Any) -> bool:
    # Leave a StringIO alone: a task on another thread may be collecting its output in it.
    return stream is not None and not isinstance(stream, PrintLog | io.StringIO)
