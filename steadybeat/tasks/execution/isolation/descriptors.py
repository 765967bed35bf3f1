"""Redirects file descriptors 1 and 2 to a pipe during each run, to capture the output of subprocesses and C code."""

import ctypes
import faulthandler
import fcntl
import io
import os
import selectors
import sys
import threading
from contextlib import suppress
from functools import cache, partial

from steadybeat.executors.context import RunContext
from steadybeat.executors.runtime.printing import Lines, PrintLog

PIPE_BYTES = 256 * 1024
"""C code that writes more than this while it holds the GIL deadlocks with the thread that reads the pipe."""

_flush_c_streams = partial(ctypes.CDLL(None).fflush, None)


def redirect(run: RunContext) -> None:
    output = _output_of(os.getpid())
    pipe = output.pipe or _Pipe(output)
    output.pipe = pipe
    pipe.run = run
    os.dup2(pipe.writer, 1)
    os.dup2(pipe.writer, 2)


def restore(*, is_inherited: bool) -> None:
    """Undo `redirect`. The next run reuses the pipe, unless a subprocess may have inherited it.

    What such a subprocess prints later is still masked with its own run's secrets.
    """
    output = _output_of(os.getpid())
    _flush_c_streams()
    for number, original in output.originals.items():
        os.dup2(original, number)
    if pipe := output.pipe:
        if is_inherited:
            output.pipe = None
            os.close(pipe.writer)
        pipe.read(to_the_end=True)


class _Pipe:
    def __init__(self, output: "_Output") -> None:
        self.run: RunContext | None = None
        self._output = output
        self._lines: Lines | None = None
        self._lock = threading.Lock()
        reader, self.writer = os.pipe()
        self._reader = io.FileIO(reader)
        self._buffer = bytearray(PIPE_BYTES)
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        os.set_blocking(reader, False)
        output.selector.register(self._reader, selectors.EVENT_READ, self)

    def read(self, *, to_the_end: bool = False) -> None:
        """Read what the pipe holds now. `to_the_end` also flushes an unfinished line, unless more of it can follow."""
        with self._lock:
            # The second read finds the end of the file, if all writers have closed the pipe.
            for _ in range(2):
                if self._reader.closed or (size := self._reader.readinto(self._buffer)) is None:
                    break
                self._take(bytes(self._buffer[:size]))
            if self._lines and (self._reader.closed or (to_the_end and self is self._output.pipe)):
                self._lines.flush()
                self._lines = None

    def _take(self, chunk: bytes) -> None:
        if chunk:
            self._lines = self._lines or Lines(self.run, self._output.forward)
            self._lines.write(chunk)
        else:
            self._output.selector.unregister(self._reader)
            self._reader.close()


class _Output:
    """A process's original stdout and stderr, and the thread that reads its pipes."""

    def __init__(self) -> None:
        self.pipe: _Pipe | None = None
        self.selector = selectors.DefaultSelector()
        self.originals = {number: fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, 3) for number in (1, 2)}
        # Log handlers hold these two streams, and must go on writing to the worker's own output.
        for number, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):
            buffer = getattr(stream, "buffer", None)
            if isinstance(raw := getattr(buffer, "raw", buffer), io.FileIO) and not raw.closed:
                io.FileIO.__init__(raw, self.originals[number], "w", closefd=False)
        if faulthandler.is_enabled():  # After a crash, nothing reads the pipe.
            faulthandler.enable(self.originals[2])
        self.forward = sys.stdout.forward if type(sys.stdout) is PrintLog else self._write_to_stdout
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
def _output_of(pid: int) -> _Output:
    return _Output()
