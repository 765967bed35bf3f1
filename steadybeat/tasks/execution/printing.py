"""Turns what is printed in a worker into notes of its run and lines of the worker's log, a whole line at a time."""

import codecs
import io
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from steadybeat.executors import ownership
from steadybeat.executors.context import RunContext
from steadybeat.executors.runtime import log_capture
from steadybeat.tasks.execution import green_pools

UNFINISHED_LIMIT = 1024 * 1024
BURST_LINES = 100
"""More at once are one record of the worker's log. A record for each would slow a subprocess down."""

_passing_on: set[int] = set()
"""The threads that are in a log handler now. One that writes to these streams would feed on its own output."""


class Lines:
    """What one writer prints. It is masked by the line, since half a secret matches nothing."""

    def __init__(self, run: RunContext | None, pass_on: Callable[[str], object], level: int = logging.INFO) -> None:
        self._run, self._pass_on, self._level = run, pass_on, level
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unfinished = ""

    @property
    def is_unfinished(self) -> bool:
        return bool(self._unfinished or self._decoder.getstate()[0])

    def write(self, data: str | bytes) -> None:
        text = data if isinstance(data, str) else self._decoder.decode(data)
        lines, _, self._unfinished = (self._unfinished + text).rpartition("\n")
        # One print is one note, but a pipe's chunks mean nothing.
        self._emit(lines, line_by_line=not isinstance(data, str))
        if len(self._unfinished) > UNFINISHED_LIMIT:
            text = ownership.masked(self._unfinished, self._run)
            self._emit(text[: -UNFINISHED_LIMIT // 2])
            self._unfinished = text[-UNFINISHED_LIMIT // 2 :]

    def flush(self) -> None:
        text, self._unfinished = self._unfinished + self._decoder.decode(b"", final=True), ""
        self._emit(text)

    def _emit(self, text: str, *, line_by_line: bool = False) -> None:
        if not text.strip():
            return
        text = ownership.masked(text, self._run)
        notes = [note.removesuffix("\r") for note in (text.split("\n") if line_by_line else [text]) if note.strip()]
        if self._run:
            for note in notes:
                self._run.host.note(note, self._level)
        _passing_on.add(threading.get_ident())
        try:
            with ownership.attributed_to(self._run), log_capture.already_noted(), suppress(OSError):
                for record in notes if len(notes) <= BURST_LINES else [text]:
                    self._pass_on(record)
        finally:
            _passing_on.discard(threading.get_ident())


class PrintLog(io.TextIOBase):
    """Stands in for stdout and stderr. Celery's own logs each write, and `print(a, b)` makes four of those."""

    encoding = "utf-8"
    errors = "backslashreplace"

    def __init__(self, pass_on: Callable[[str], object], level: int = logging.INFO) -> None:
        self.pass_on = pass_on
        self.buffer = _Buffer(self)
        self._level = level
        self._pid = os.getpid()
        self._unfinished: dict[tuple[RunContext | None, int], Lines] = {}

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def close(self) -> None:
        """Later runs need it."""

    def detach(self) -> Any:
        return self.buffer

    def reconfigure(self, **_: Any) -> None:
        """Scripts ask for UTF-8 or for whole lines, and have both."""

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() takes text, not {type(text).__name__}")
        self.take(text)
        return len(text)

    def take(self, data: str | bytes) -> None:
        if threading.get_ident() in _passing_on:
            return
        run = ownership.active_run()
        writer = run, threading.get_ident()
        # What a fork notes reaches the worker's log through the run's own process.
        is_fork = run and os.getpid() != self._pid
        lines = self._unfinished.pop(writer, None) or Lines(run, str if is_fork else self.pass_on, self._level)
        lines.write(data)
        if lines.is_unfinished:
            self._unfinished[writer] = lines

    def flush(self) -> None:
        """Once the caller's body has ended, logs the unfinished lines of all its threads."""
        if sys.is_finalizing() and green_pools.library():
            return  # No greenlet is left to ask for, and an error would become the worker's exit status.
        run = ownership.active_run()
        # Until then, the rest of a secret may follow.
        if threading.get_ident() not in _passing_on and (run is None or log_capture.is_ending()):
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
        """A `TextIOWrapper` around it calls this when it is collected."""

    def write(self, data: Any) -> int:
        self._stream.take(chunk := bytes(memoryview(data)))
        return len(chunk)


class _HostStream(PrintLog):
    """Around a host project's stream, which still gets everything. Outside runs, it gets it unchanged."""

    def __init__(self, stream: Any, descriptor: int) -> None:
        super().__init__(lambda text: stream.write(f"{text}\n"), getattr(stream, "loglevel", logging.INFO))
        self._stream, self._descriptor = stream, descriptor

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
    """Make sure that what runs print is masked and noted. True if it was not."""
    bare = [(name, number) for name, number in (("stdout", 1), ("stderr", 2)) if _is_bare(getattr(sys, name))]
    for name, number in bare:
        setattr(sys, name, _HostStream(getattr(sys, name), number))
    return bool(bare)


def _is_bare(stream: Any) -> bool:
    # Not a StringIO, with which a task on another thread may be collecting its output.
    return stream is not None and not isinstance(stream, PrintLog | io.StringIO)
