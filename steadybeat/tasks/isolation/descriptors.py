"""Gives each run a pipe of its own as descriptors 1 and 2, which its subprocesses inherit and C code writes to."""

import ctypes
import fcntl
import io
import os
import selectors
import sys
import threading
from contextlib import suppress
from functools import cache, partial

from steadybeat.executors.context import RunContext
from steadybeat.tasks.printing import Lines, PrintLog

PIPE_BYTES = 256 * 1024
"""C code that writes more than this while it holds the interpreter would wait for ever for the reading thread."""

_flush_c_streams = partial(ctypes.CDLL(None).fflush, None)


class Redirection:
    """Starts when it is created."""

    def __init__(self, run: RunContext) -> None:
        self._reader = _reader_of(os.getpid())
        self._run = run
        self._lines: Lines | None = None
        self._lock = threading.Lock()
        self._pipe, writer = os.pipe()
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        os.set_blocking(self._pipe, False)
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        os.close(writer)
        self._reader.selector.register(self._pipe, selectors.EVENT_READ, self)

    def end(self) -> None:
        """What a subprocess that outlives the run prints later is still masked, and goes to the worker's log only."""
        _flush_c_streams()
        with self._lock:
            if self._pipe >= 0:  # Unless the body has closed both descriptors.
                self._reader.selector.unregister(self._pipe)
            for number, original in self._reader.originals.items():
                os.dup2(original, number)
            if self._pipe >= 0 and self._read():
                self._reader.selector.register(self._pipe, selectors.EVENT_READ, self)
            elif self._pipe >= 0:
                self._close()

    def read(self) -> None:
        with self._lock:
            if self._pipe >= 0 and not self._read():
                self._reader.selector.unregister(self._pipe)
                self._close()

    def _read(self) -> bool:
        """Takes what is there now. False once nothing can write to the pipe any more."""
        for _ in range(2):
            try:
                chunk = os.read(self._pipe, PIPE_BYTES)
            except BlockingIOError:
                break
            if not chunk:
                return False
            self._lines = self._lines or Lines(self._run, self._reader.pass_on)
            self._lines.write(chunk)
        return True

    def _close(self) -> None:
        pipe, self._pipe = self._pipe, -1
        os.close(pipe)
        if self._lines:
            self._lines.flush()


class _Reader:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.originals = {number: fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, 3) for number in (1, 2)}
        # Log handlers hold these two streams, and must go on writing to the worker's own output.
        for number, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):
            buffer = getattr(stream, "buffer", None)
            if isinstance(raw := getattr(buffer, "raw", buffer), io.FileIO) and not raw.closed:
                io.FileIO.__init__(raw, self.originals[number], "w", closefd=False)
        self.pass_on = sys.stdout.pass_on if type(sys.stdout) is PrintLog else self._write_to_stdout
        threading.Thread(target=self._serve, name="steadybeat-output", daemon=True).start()

    def _write_to_stdout(self, text: str) -> None:
        os.write(self.originals[1], f"{text}\n".encode(errors="backslashreplace"))

    def _serve(self) -> None:
        while True:
            # With a timeout, since not every kind of selector notices a pipe that is added while it waits.
            for key, _ in self.selector.select(1):
                with suppress(Exception):
                    key.data.read()


@cache
def _reader_of(pid: int) -> _Reader:
    return _Reader()
