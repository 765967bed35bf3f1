"""Makes a prompt fail at once. A worker may have a terminal, where it would wait for an answer for ever."""

import getpass
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

UNANSWERED = "EOF when reading a line"
"""The message of the EOFError that `input` then raises."""

_lock = threading.Lock()
_blocks: set[object] = set()
_restoring = ExitStack()


@contextmanager
def empty_stdin() -> Iterator[None]:
    """Standard input belongs to the whole process, so it is restored only when the last thread leaves its block."""
    block = object()
    try:
        with _lock:
            _blocks.add(block)
            if len(_blocks) == 1:
                _replace_stdin()
        yield
    finally:
        with _lock:
            _blocks.discard(block)
            if not _blocks:
                _restoring.close()


def _replace_stdin() -> None:
    empty = _restoring.enter_context(Path(os.devnull).open())  # noqa: SIM115
    # `getpass` would open the terminal itself.
    for owner, name, value in ((sys, "stdin", empty), (getpass, "getpass", _ask_stdin)):
        _restoring.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
    with suppress(OSError):  # For subprocesses, such as that of `dbshell`.
        _restoring.callback(os.close, original := os.dup(0))
        _restoring.callback(os.dup2, original, 0)
        os.dup2(empty.fileno(), 0)


def _ask_stdin(prompt: str = "Password: ", *_: object, **__: object) -> str:
    return input(prompt)
