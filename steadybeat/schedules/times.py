"""Many moments (see `wallclock`) as ranges, so that a slot every second costs no more than one a day."""

from collections.abc import Iterable, Iterator
from itertools import chain


class Times:
    """Moments, of which several may be the same."""

    __slots__ = ("count", "ranges")

    def __init__(self, ranges: Iterable[range] = ()) -> None:
        self.ranges = list(filter(None, ranges))
        self.count = sum(map(len, self.ranges))

    @classmethod
    def of(cls, moments: Iterable[int]) -> "Times":
        return cls(as_ranges(sorted(moments)))

    @property
    def first(self) -> int:
        return min(each.start for each in self.ranges)

    @property
    def last(self) -> int:
        return max(each[-1] for each in self.ranges)

    def between(self, start: int, end: int) -> "Times":
        """`start` is included, and `end` is not."""
        return Times([clipped(each, start, end) for each in self.ranges]) if self.count and start < end else NEVER

    def shifted(self, by: int) -> "Times":
        return Times(shifted(each, by) for each in self.ranges)

    def __add__(self, other: "Times") -> "Times":
        return Times(self.ranges + other.ranges) if self.count and other.count else self or other

    def __bool__(self) -> bool:
        return bool(self.count)

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(chain.from_iterable(self.ranges)))


NEVER = Times()


def as_ranges(ascending: Iterable[int]) -> list[range]:
    return joined(range(moment, moment + 1) for moment in ascending)


def joined(ascending: Iterable[range]) -> list[range]:
    """The same moments, with one range for each series of ranges that keep to one step."""
    ranges: list[range] = []
    for each in filter(None, ascending):
        step = each.start - ranges[-1][-1] if ranges else 0
        if step > 0 and (len(each) == 1 or each.step == step) and (len(ranges[-1]) == 1 or ranges[-1].step == step):
            ranges[-1] = range(ranges[-1].start, each[-1] + 1, step)
        else:
            ranges.append(each)
    return ranges


def clipped(moments: range, start: int, end: int) -> range:
    if start <= moments.start and moments.stop <= end:
        return moments
    first = max(moments.start, start + (moments.start - start) % moments.step)
    return range(first, min(moments.stop, end), moments.step)


def shifted(moments: range, by: int) -> range:
    return range(moments.start + by, moments.stop + by, moments.step)
