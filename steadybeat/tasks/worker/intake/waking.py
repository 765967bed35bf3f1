"""Wakes a worker's event loop for a call from another thread. Before kombu 5.7, that would wait for the next timer."""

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
        """Again after each lost connection, with which the loop forgets all its readers."""
        self._hub.add_reader(self._reader.fileno(), self._drain)

    def call_soon(self, function: Callable[..., None], *args: Any) -> None:
        self._hub.call_soon(function, *args)
        with suppress(BlockingIOError):  # Then it has been woken already.
            self._writer.send(b".")

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(4096)
