"""Runs a command so that it, and whoever started us, see as little difference as possible."""

import errno
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from steadybeat.cli.wrapping.relay import POLL_SECONDS, Relay, Tail

URL_VARIABLE = "STEADYBEAT_PING_URL"
LATE_OUTPUT_SECONDS = 1
"""How long the command's children may go on printing after it has ended."""
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class WrappedCommand:
    """Starts the command when it is created."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.tail = Tail()
        self._process: subprocess.Popen[Any] | None = None
        self._failure_status = 0
        self._early_signals: list[int] = []
        self._was_signalled = False
        _fill_closed_descriptors()
        # After `2>&1`, one pipe keeps the two streams in order.
        self._relays = [Relay(number, self.tail) for number in ((1,) if os.path.sameopenfile(1, 2) else (1, 2))]
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, the command must ignore it too.
                signal.signal(number, self._forward)
        self._start(arguments)
        for relay in self._relays:
            os.close(relay.writer)
            relay.start()

    def wait(self) -> int:
        """Returns the exit status as a shell reports it."""
        code = self._process.wait() if self._process else self._failure_status
        self._wait_for_output()
        for relay in self._relays:
            if relay.error:
                self._complain(f"cannot write the command's output: {relay.error.strerror}")
                code = code or 1  # A dump that did not fit on the disk must not count as a success.
        return code if code >= 0 else 128 - code

    def _start(self, arguments: Sequence[str]) -> None:
        stdout, stderr = (self._relays[at].writer for at in (0, -1))
        start = partial(subprocess.Popen, stdout=stdout, stderr=stderr, env=_environment(), close_fds=False)
        try:
            try:
                self._process = start(arguments)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                self._process = start(["/bin/sh", "-c", 'exec "$@"', "sh", *arguments])  # A script without a #! line.
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError) or not arguments[0]
            self._failure_status = 127 if is_missing else 126
            self._complain(f"cannot run {arguments[0]!r}: {'not found' if is_missing else error.strerror}")
        else:
            for number in self._early_signals:
                self._process.send_signal(number)

    def _forward(self, number: int, _: object) -> None:
        self._was_signalled |= number in (*_FROM_KEYBOARD, signal.SIGTERM)
        if not self._process:
            self._early_signals.append(number)
        # A terminal sends Ctrl-C to the command too, and many take a second one as an order to skip their clean-up.
        elif not (number in _FROM_KEYBOARD and _is_in_foreground()):
            with suppress(OSError):
                self._process.send_signal(number)

    def _wait_for_output(self) -> None:
        """Waits for a slow reader of our output, unless we were told to stop."""
        ends_at = time.monotonic() + LATE_OUTPUT_SECONDS
        for relay in self._relays:
            relay.ends_at = ends_at
        for relay in self._relays:
            while relay.is_alive() and not (self._was_signalled and time.monotonic() > ends_at + LATE_OUTPUT_SECONDS):
                relay.join(POLL_SECONDS)

    def _complain(self, problem: str) -> None:
        self.tail.add(warn(problem))


def warn(problem: str) -> bytes:
    """Writes a line to stderr, even a broken one, and returns it."""
    line = f"steadybeat: {problem}\n".encode(errors="backslashreplace")
    with suppress(OSError):
        os.write(2, line)
    return line


def _fill_closed_descriptors() -> None:
    """Otherwise a pipe or a socket would get the number of a closed stdout, and receive the output."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(number)


def _environment() -> dict[bytes, bytes]:
    """Ours, without the address: a command that prints its variables would put the key in the run's log."""
    variables = dict(os.environb)
    # In the C locale, which is cron's, Python sets LC_CTYPE as it starts. Linux still shows what it was given.
    with suppress(OSError):
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
        variables.pop(b"LC_CTYPE", None)
        variables |= dict(entry.split(b"=", 1) for entry in given if entry.startswith(b"LC_CTYPE="))
    variables.pop(URL_VARIABLE.encode(), None)
    return variables


def _is_in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
