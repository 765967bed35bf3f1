"""Turns what is printed in a worker into log records, a whole line at a time."""

import io
import logging
import threading

from steadybeat.executors.capture import active_run
from steadybeat.executors.context import RunContext

UNFINISHED_LIMIT = 1024 * 1024


class PrintLog(io.TextIOBase):
    """Stands in for stdout and stderr. Celery's own logs each write, and `print(a, b)` makes four of those."""

    encoding = "utf-8"

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._unfinished: dict[tuple[RunContext | None, int], str] = {}
        self._logging_threads: set[int] = set()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        """For `subprocess.run(..., stdout=sys.stdout)`, whose output then goes to the worker's own."""
        return 1

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() takes text, not {type(text).__name__}")
        # A handler that writes to this stream would feed on its own output.
        if threading.get_ident() not in self._logging_threads:
            writer = active_run(), threading.get_ident()
            lines, _, rest = (self._unfinished.pop(writer, "") + text).rpartition("\n")
            self._log(lines)
            if len(rest) > UNFINISHED_LIMIT:
                self._log(rest)
            elif rest:
                self._unfinished[writer] = rest
        return len(text)

    def flush(self) -> None:
        """Log the unfinished lines of the caller's run, from all of its threads."""
        run = active_run()
        if threading.get_ident() not in self._logging_threads:
            for writer in list(self._unfinished):
                if writer[0] is run:
                    self._log(self._unfinished.pop(writer, ""))

    def _log(self, text: str) -> None:
        if text.strip():
            self._logging_threads.add(threading.get_ident())
            try:
                self._logger.info("%s", text.removesuffix("\r"))
            finally:
                self._logging_threads.discard(threading.get_ident())
