"""Wakes a worker's event loop for a call from another thread. Before kombu 5.7, the call waits for the next timer."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class Waker:
    def __init__(self, hub: Any) -> None:
        self._hub = hub
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._reader.setblocking(False)

    def connect(self) -> None:
        """Call again after each lost connection, because the loop then drops all its readers."""
        self._hub.add_reader(self._reader.fileno(), self._drain)

    def call_soon(self, function: Callable[..., None], *args: Any) -> None:
        self._hub.call_soon(function, *args)
        with suppress(BlockingIOError):  # The socket is full, so a wake-up is already pending.
            self._writer.send(b".")

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(4096)
