"""Runs a command in its own process group, which is killed as a whole and never outlives the worker process."""

import os
import selectors
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import psutil

SHELL = "/bin/sh"
_READ_BYTES = 64 * 1024
_READS_TO_EMPTY_A_PIPE = 16

# A killed worker cannot clean up, but its end of a pipe closes. The guard process, in a session of its own, waits for
# that and then kills the group and removes its files.
_GUARD = 'read group || exit; read _; kill -s KILL -- "-$group"; [ -z "$1" ] || rm -rf -- "$1"'
# The launcher sends its group id to the guard before it executes the command, so the command is never unguarded.
_LAUNCHER = 'echo $$ >&0 && exec "$@"'


class ProcessGroup:
    def __init__(self, leader: subprocess.Popen[bytes], selector: selectors.BaseSelector) -> None:
        assert leader.stdout
        self._leader = leader
        self._output = leader.stdout.fileno()
        self._selector = selector
        selector.register(self._output, selectors.EVENT_READ)

    @property
    def exit_code(self) -> int | None:
        """The command's exit code: negative if a signal killed it, and None while it is running."""
        return self._leader.poll()

    def has_members(self) -> bool:
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self._leader.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, number)

    def read(self, timeout: float) -> bytes:
        """Read from the group's stdout and stderr. Returns empty bytes if nothing arrives within the timeout."""
        if not self._selector.select(timeout):
            return b""
        if chunk := os.read(self._output, _READ_BYTES):
            return chunk
        self._selector.unregister(self._output)
        with suppress(subprocess.TimeoutExpired):
            self._leader.wait(timeout)
        return b""

    def unread(self) -> Iterator[bytes]:
        """Drain the pipe. The reads are limited, since a process that left the group could keep writing."""
        for _ in range(_READS_TO_EMPTY_A_PIPE):
            if not (chunk := self.read(0)):
                return
            yield chunk


@contextmanager
def started(
    arguments: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str | None,
    pass_fds: Sequence[int],
    stdin: int | None = None,
    folder: str = "",
) -> Iterator[ProcessGroup]:
    """Start the command. Any process still in its group is killed when the block exits.

    `stdin` is a file's descriptor. `folder` is removed if this process dies within the block.
    """
    source = os.devnull if stdin is None else f"/dev/fd/{stdin}"
    with ExitStack() as stack:
        guard = subprocess.Popen(
            [SHELL, "-c", _GUARD, "steadybeat-guard", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        stack.enter_context(guard)
        selector = stack.enter_context(selectors.DefaultSelector())
        leader = subprocess.Popen(
            [SHELL, "-c", f"{_LAUNCHER} <{source}", "steadybeat", *arguments],
            stdin=guard.stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            cwd=cwd,
            pass_fds=pass_fds if stdin is None else [*pass_fds, stdin],
            start_new_session=True,
        )
        group = ProcessGroup(leader, selector)
        stack.enter_context(leader)
        stack.callback(guard.kill)
        # Do not rely on the guard here: an interruption kills it along with the run's other subprocesses.
        stack.callback(group.send, signal.SIGKILL)
        yield group
