"""Keeps a slow provider from holding the web server's threads, which also serve tokens and passwords."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from steadybeat.access.sso.errors import ProviderError

T = TypeVar("T")

SECONDS = 10.0
"""For all the requests of one step of a login."""
PLACES = 2
"""Half of a web process's threads."""
SLOW_SECONDS = 2.0

_changed = threading.Condition()
_started_at: list[float] = []


def call(function: Callable[[], T]) -> T:
    """Raises ProviderError if it takes too long, or if other calls are stuck already."""
    started_at = _take_place()
    try:
        # On a thread of its own, since no socket timeout covers a name lookup or an answer that trickles in.
        outcome: Future[T] = Future()
        threading.Thread(target=_settle, args=(outcome, function), name="steadybeat-sso", daemon=True).start()
        return outcome.result(SECONDS)
    except TimeoutError:
        raise ProviderError(f"it did not answer within {SECONDS:g} seconds") from None
    finally:
        with _changed:
            _started_at.remove(started_at)
            _changed.notify_all()


def _take_place() -> float:
    """Waits for its turn only as long as the provider seems to be answering."""
    arrived_at = time.monotonic()
    with _changed:
        while len(_started_at) >= PLACES:
            if (left := min(_started_at[0], arrived_at) + SLOW_SECONDS - time.monotonic()) <= 0:
                raise ProviderError("it is slow to answer other logins")
            _changed.wait(left)
        _started_at.append(now := time.monotonic())
        return now


def _settle(outcome: "Future[T]", function: Callable[[], T]) -> None:
    try:
        outcome.set_result(function())
    except Exception as error:
        outcome.set_exception(error)
