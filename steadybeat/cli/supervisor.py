"""Keeps the processes of `up` running, and ends them all when it ends."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from steadybeat.cli import supervisor_guard as guard

LOOK_SECONDS = 0.1
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30
HEALTHY_AFTER = 30
"""A child that lived this long starts again from the first backoff."""
LAST_WORDS_SECONDS = 5
"""For a worker to record the runs that were cut short."""


@dataclass(frozen=True)
class Child:
    """A `steadybeat` command to keep running. It must stop on SIGTERM."""

    name: str
    arguments: Sequence[str]
    description: str


@dataclass
class _Post:
    """A child's place, which one process after another fills."""

    child: Child
    mark: str
    """In the environment of all that the child starts, so that the guard can find them."""
    process: subprocess.Popen[bytes] | None = None
    starts_at: float = 0
    backoff: float = FIRST_BACKOFF


class Supervisor:
    def __init__(
        self, children: Sequence[Child], *, environment: Mapping[str, str], grace: float, logger: logging.Logger
    ) -> None:
        self._mark = uuid.uuid4().hex
        self._posts = [_Post(child, f"{self._mark}:{child.name}:") for child in children]
        self._environment = dict(environment)
        self._grace = grace
        self._logger = logger
        self._stop_requests = 0
        self._guard: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        """Returns after SIGINT, SIGTERM or the end of the terminal, once no process is left."""
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
            signal.signal(number, self._request_stop)
        # A hang-up goes to the session's leader, and one such as make does not pass it on.
        terminals = [] if under_nohup else [descriptor for descriptor in (0, 1, 2) if os.isatty(descriptor)]
        try:
            while not self._stop_requests and all(map(os.isatty, terminals)):
                self._keep_guard()
                for post in self._posts:
                    self._keep(post)
                time.sleep(LOOK_SECONDS)
        finally:
            self._stop()

    def _request_stop(self, number: int, _frame: object) -> None:
        # A closing terminal sends several hang-ups, and make passes on a SIGTERM. Only a person is in a hurry.
        self._stop_requests = self._stop_requests + 1 if number == signal.SIGINT else max(self._stop_requests, 1)

    def _keep(self, post: _Post) -> None:
        if post.process is None and time.monotonic() >= post.starts_at:
            self._start(post)
        elif post.process and post.process.poll() is not None:
            self._bury(post, post.process)

    def _start(self, post: _Post) -> None:
        post.starts_at = time.monotonic()
        post.process = subprocess.Popen(
            # With -P, a user's celery.py in this folder is not taken for Celery.
            [sys.executable, "-P", "-m", "steadybeat", *post.child.arguments],
            env=self._environment | {guard.MARK_VARIABLE: post.mark},
            stdin=subprocess.DEVNULL,
            # Otherwise Ctrl-C would go straight to the bodies' subprocesses.
            start_new_session=True,
        )
        self._tell_guard()
        self._logger.info("Started %s (pid %d): %s", post.child.name, post.process.pid, post.child.description)

    def _bury(self, post: _Post, process: subprocess.Popen[bytes]) -> None:
        guard.kill_family(post.mark, [process.pid])
        post.process = None
        self._tell_guard()
        if time.monotonic() - post.starts_at > HEALTHY_AFTER:
            post.backoff = FIRST_BACKOFF
        status = process.returncode
        fate = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._logger.warning("The %s process %s. It starts again in %g s.", post.child.name, fate, post.backoff)
        post.starts_at = time.monotonic() + post.backoff
        post.backoff = min(post.backoff * 2, LONGEST_BACKOFF)

    def _stop(self) -> None:
        self._logger.info("Stopping. Runs in progress have %g s to finish; Ctrl-C again ends them now.", self._grace)
        known = guard.family(self._mark, self._leaders())
        for process in self._processes():
            process.terminate()
        if not self._have_exited(within=self._grace, unless_hurried=True):
            self._logger.warning("Ending the runs that are still in progress.")
            # The children themselves live a little longer, so that the worker records what became of those runs.
            known |= guard.family(self._mark, self._leaders())
            guard.send(signal.SIGKILL, [process for process in known if process.pid not in self._leaders()])
            self._have_exited(within=LAST_WORDS_SECONDS, unless_hurried=False)
        guard.kill_family(self._mark, self._leaders(), known)
        if self._guard:
            self._guard.kill()
        for process in filter(None, [*self._processes(), self._guard]):
            process.wait()
        self._logger.info("Stopped.")

    def _have_exited(self, *, within: float, unless_hurried: bool) -> bool:
        deadline = time.monotonic() + within
        while any(process.poll() is None for process in self._processes()):
            if time.monotonic() >= deadline or (unless_hurried and self._stop_requests > 1):
                return False
            time.sleep(LOOK_SECONDS)
        return True

    def _keep_guard(self) -> None:
        if self._guard is None or self._guard.poll() is not None:
            self._guard = subprocess.Popen(
                [sys.executable, "-P", guard.__file__, self._mark], stdin=subprocess.PIPE, start_new_session=True
            )
            self._tell_guard()

    def _tell_guard(self) -> None:
        if self._guard and self._guard.stdin:
            with suppress(BrokenPipeError):
                os.write(self._guard.stdin.fileno(), f"{json.dumps(self._leaders())}\n".encode())

    def _processes(self) -> list[subprocess.Popen[bytes]]:
        return [post.process for post in self._posts if post.process]

    def _leaders(self) -> list[int]:
        return [process.pid for process in self._processes()]
