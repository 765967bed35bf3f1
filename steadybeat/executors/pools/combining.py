"""One future out of several."""

import concurrent.futures
import itertools
from collections.abc import Iterable
from typing import Any, TypeVar

from steadybeat.executors.pools.future import Future

T = TypeVar("T")
Futures = concurrent.futures.Future[T] | Iterable[concurrent.futures.Future[T]]


def all_of(*futures: Futures[T]) -> Future[list[T]]:
    """A future for all the results, in order. It ends when all have, and fails as the first to fail in that order."""
    members = _flattened(futures)
    combined: Future[list[T]] = _depending_on(members)
    ended = itertools.count(1)

    def gather(_: object) -> None:
        if next(ended) < len(members):
            return
        if unsuccessful := [member for member in members if not _has_succeeded(member)]:
            combined.adopt(unsuccessful[0])
        else:
            combined.succeed([member.result() for member in members])

    for member in members:
        member.add_done_callback(gather)
    if not members:
        combined.succeed([])
    return combined


def any_of(*futures: Futures[T]) -> Future[T]:
    """A future that ends as the first of these to end does, well or badly. The others go on."""
    if not (members := _flattened(futures)):
        raise ValueError("any_of needs at least one future")
    combined: Future[T] = _depending_on(members)
    for member in members:
        member.add_done_callback(combined.adopt)
    return combined


def _flattened(given: Iterable[Futures[Any]]) -> list[concurrent.futures.Future[Any]]:
    members = [member for item in given for member in (item if isinstance(item, Iterable) else [item])]
    for member in members:
        if not isinstance(member, concurrent.futures.Future):
            raise TypeError(f"only futures can be combined, not a {type(member).__name__}; get one from run_async")
    return members


def _depending_on(members: list[concurrent.futures.Future[Any]]) -> Future[Any]:
    return Future(needs_worker=any(isinstance(one, Future) and one.needs_worker and not one.done() for one in members))


def _has_succeeded(future: concurrent.futures.Future[Any]) -> bool:
    return not future.cancelled() and future.exception() is None
