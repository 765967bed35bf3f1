"""Copies a command's output to this process's own, and keeps its end for the report."""

import math
import os
import select
import stat
import subprocess
import threading
import time
from contextlib import suppress

TAIL_BYTES = 100_000
POLL_SECONDS = 0.1
_READ_BYTES = 1024 * 1024
"""The most that a pipe holds, so that one read empties it."""


class Tail:
    """The last bytes of both streams, in the order of their arrival."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._lock = threading.Lock()

    def add(self, chunk: bytes) -> None:
        with self._lock:
            self._data += chunk[-TAIL_BYTES:]
            del self._data[:-TAIL_BYTES]

    def __bytes__(self) -> bytes:
        with self._lock:
            return bytes(self._data)


class Relay(threading.Thread):
    """A pipe, and the thread that copies from it to a file descriptor. A slow reader slows the command down."""

    ends_at = math.inf
    """When to stop waiting for the pipe to close, on the monotonic clock."""
    error: OSError | None = None
    """Why output was lost, unless its reader had just gone."""

    def __init__(self, target: int, tail: Tail) -> None:
        super().__init__(daemon=True)
        self._reader, self.writer = os.pipe()
        self._descriptor = target
        self._tail = tail

    def run(self) -> None:
        try:
            self._copy()
        except BrokenPipeError:
            pass
        except OSError as error:
            self.error = error
        finally:
            os.close(self._reader)  # After an error the command's next write fails, as it would have without us.

    def _copy(self) -> None:
        is_last = False
        while not is_last:
            is_last = time.monotonic() >= self.ends_at
            if select.select([self._reader], [], [], POLL_SECONDS)[0]:
                if not (chunk := os.read(self._reader, _READ_BYTES)):
                    return
                self._tail.add(chunk)
                self._write(memoryview(chunk))
        self._hand_over()

    def _write(self, data: memoryview) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])

    def _hand_over(self) -> None:
        """A daemon still has the pipe. Leave it a reader, or its next write would kill it."""
        mode = os.fstat(self._descriptor).st_mode
        # Whoever reads our output through a pipe, as cron does, would wait for that reader to end.
        target = subprocess.DEVNULL if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) else self._descriptor
        with suppress(OSError):
            subprocess.Popen(
                ["/bin/cat"], stdin=self._reader, stdout=target, stderr=subprocess.DEVNULL, start_new_session=True
            )
