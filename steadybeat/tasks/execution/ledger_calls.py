"""Lets a body's code read and write the ledger, whatever thread it is on.

Django refuses queries on an event loop, and a timeout must not interrupt one on the connection that records the
outcome. So a process has one thread for them, with a connection of its own, for as long as they keep coming.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from queue import Empty, Queue
from typing import Any, TypeVar

from steadybeat.executors import ownership
from steadybeat.ledger.db import database

T = TypeVar("T")

IDLE_SECONDS = 2


class _Caller:
    def __init__(self) -> None:
        self.has_thread = False
        self._calls: Queue[tuple[Callable[[], Any], Future[Any]]] = Queue()
        self._lock = threading.Lock()

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._calls.put((function, future))
            if not self.has_thread:
                with ownership.attributed_to(None):
                    threading.Thread(target=self._serve, name="steadybeat-ledger", daemon=True).start()
                self.has_thread = True
        return future

    def _serve(self) -> None:
        while self._serve_one():
            pass
        database.close_own_connection()

    def _serve_one(self) -> bool:
        try:
            function, future = self._calls.get(timeout=IDLE_SECONDS)
        except Empty:
            with self._lock:
                self.has_thread = not self._calls.empty()
                return self.has_thread
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        return True


def call(operation: Callable[[], T], *, purpose: str) -> T:
    """Waits for the database if that is down. The operation goes on if the caller is interrupted."""
    return _caller_of(os.getpid()).submit(partial(database.with_retries, operation, purpose=purpose)).result()


def thread_count() -> int:
    return int(_caller_of(os.getpid()).has_thread)


@cache
def _caller_of(pid: int) -> _Caller:
    return _Caller()
