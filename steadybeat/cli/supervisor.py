"""Starts the child processes of `up`, restarts any that exit, and stops them all on shutdown."""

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

from steadybeat.cli import supervisor_guard

POLL_SECONDS = 0.1
FIRST_BACKOFF = 0.5
MAX_BACKOFF = 30
HEALTHY_AFTER = 30
"""The backoff is reset once a child has run for this many seconds."""
RECORD_KILLED_RUNS_SECONDS = 5
"""How long a worker gets to record the runs that were killed."""


@dataclass(frozen=True)
class Child:
    """A `steadybeat` command to keep running. It must stop on SIGTERM."""

    name: str
    arguments: Sequence[str]
    description: str


@dataclass
class _ChildState:
    """A child's current process and restart backoff."""

    child: Child
    marker: str
    """An environment value that all of the child's descendants inherit, so that the guard can find them."""
    process: subprocess.Popen[bytes] | None = None
    starts_at: float = 0
    backoff: float = FIRST_BACKOFF


class Supervisor:
    def __init__(
        self, children: Sequence[Child], *, environment: Mapping[str, str], grace: float, logger: logging.Logger
    ) -> None:
        self._marker = uuid.uuid4().hex
        self._states = [_ChildState(child, f"{self._marker}:{child.name}:") for child in children]
        self._environment = dict(environment)
        self._grace = grace
        self._logger = logger
        self._stop_requests = 0
        self._guard: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        """Runs until SIGINT, SIGTERM or the terminal closes. Returns once every process has exited."""
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
            signal.signal(number, self._request_stop)
        # SIGHUP goes to the session leader, which may not forward it (make does not), so poll the terminal too.
        terminals = [] if under_nohup else [descriptor for descriptor in (0, 1, 2) if os.isatty(descriptor)]
        try:
            while not self._stop_requests and all(map(os.isatty, terminals)):
                self._ensure_guard()
                for state in self._states:
                    self._supervise(state)
                time.sleep(POLL_SECONDS)
        finally:
            self._stop()

    def _request_stop(self, number: int, _frame: object) -> None:
        # Only a repeated Ctrl-C forces the stop. The other signals can repeat by themselves: a closing terminal
        # sends several SIGHUPs, and make forwards SIGTERM.
        self._stop_requests = self._stop_requests + 1 if number == signal.SIGINT else max(self._stop_requests, 1)

    def _supervise(self, state: _ChildState) -> None:
        if state.process is None and time.monotonic() >= state.starts_at:
            self._start(state)
        elif state.process and state.process.poll() is not None:
            self._schedule_restart(state, state.process)

    def _start(self, state: _ChildState) -> None:
        state.starts_at = time.monotonic()
        state.process = subprocess.Popen(
            # With -P, a user's celery.py in this folder does not shadow Celery.
            [sys.executable, "-P", "-m", "steadybeat", *state.child.arguments],
            env=self._environment | {supervisor_guard.MARKER_VARIABLE: state.marker},
            stdin=subprocess.DEVNULL,
            # Otherwise Ctrl-C would go straight to the subprocesses that jobs have started.
            start_new_session=True,
        )
        self._send_pids_to_guard()
        self._logger.info("Started %s (pid %d): %s", state.child.name, state.process.pid, state.child.description)

    def _schedule_restart(self, state: _ChildState, process: subprocess.Popen[bytes]) -> None:
        supervisor_guard.kill_processes(state.marker, [process.pid])
        state.process = None
        self._send_pids_to_guard()
        if time.monotonic() - state.starts_at > HEALTHY_AFTER:
            state.backoff = FIRST_BACKOFF
        status = process.returncode
        how_it_ended = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._logger.warning(
            "The %s process %s. It starts again in %g s.", state.child.name, how_it_ended, state.backoff
        )
        state.starts_at = time.monotonic() + state.backoff
        state.backoff = min(state.backoff * 2, MAX_BACKOFF)

    def _stop(self) -> None:
        self._logger.info("Stopping. Runs in progress have %g s to finish; Ctrl-C again ends them now.", self._grace)
        known = supervisor_guard.find_processes(self._marker, self._child_pids())
        for process in self._processes():
            process.terminate()
        if not self._wait_for_exit(timeout=self._grace, interruptible=True):
            self._logger.warning("Ending the runs that are still in progress.")
            # Kill only the children's descendants for now, so that the worker can record the outcome of those runs.
            known |= supervisor_guard.find_processes(self._marker, self._child_pids())
            supervisor_guard.send(
                signal.SIGKILL, [process for process in known if process.pid not in self._child_pids()]
            )
            self._wait_for_exit(timeout=RECORD_KILLED_RUNS_SECONDS, interruptible=False)
        supervisor_guard.kill_processes(self._marker, self._child_pids(), known)
        if self._guard:
            self._guard.kill()
        for process in filter(None, [*self._processes(), self._guard]):
            process.wait()
        self._logger.info("Stopped.")

    def _wait_for_exit(self, *, timeout: float, interruptible: bool) -> bool:
        deadline = time.monotonic() + timeout
        while any(process.poll() is None for process in self._processes()):
            if time.monotonic() >= deadline or (interruptible and self._stop_requests > 1):
                return False
            time.sleep(POLL_SECONDS)
        return True

    def _ensure_guard(self) -> None:
        if self._guard is None or self._guard.poll() is not None:
            self._guard = subprocess.Popen(
                [sys.executable, "-P", supervisor_guard.__file__, self._marker],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            self._send_pids_to_guard()

    def _send_pids_to_guard(self) -> None:
        if self._guard and self._guard.stdin:
            with suppress(BrokenPipeError):
                os.write(self._guard.stdin.fileno(), f"{json.dumps(self._child_pids())}\n".encode())

    def _processes(self) -> list[subprocess.Popen[bytes]]:
        return [state.process for state in self._states if state.process]

    def _child_pids(self) -> list[int]:
        return [process.pid for process in self._processes()]
