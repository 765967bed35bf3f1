"""Breaks a layered layout that is too long into rows, like text. Edges go round from one row's end to the next."""

from bisect import bisect_right
from collections import defaultdict
from itertools import pairwise

from steadybeat.console.workflows.layers import LAYER_GAP, Layers, Point

_ROW_GAP = 36
_LANE_GAP = 5
_ROOM_FOR_LANES = 20


class Rows:
    def __init__(self, arranged: Layers, sizes: list[Point], longest: float) -> None:
        boxes = list(zip(arranged.corners, sizes, strict=True))
        self._starts = [0.0]
        layer_starts = sorted({corner.along for corner in arranged.corners})
        for along, following in pairwise([*layer_starts, arranged.size.along + LAYER_GAP]):
            if along and following - LAYER_GAP - self._starts[-1] > longest:
                self._starts.append(along)

        # Edges that leave a row at the same point share a lane to the next.
        lanes = defaultdict(set)
        covered = defaultdict(list)
        for route in arranged.routes.values():
            for start, end in pairwise(route):
                covered[self._row(start)].append(start.across)
                if (row := self._row(end)) != self._row(start):
                    lanes[row].add(start.across)
                    covered[row].append(start.across)
        for corner, size in boxes:
            covered[self._row(corner)] += [corner.across, corner.across + size.across]
        self._lanes = {row: sorted(each) for row, each in lanes.items()}
        widest = min(_LANE_GAP * max(map(len, lanes.values()), default=0), _ROOM_FOR_LANES)
        indent = widest + LAYER_GAP / 2 if lanes else 0

        self._shifts = []
        self._tops = []
        bottom = -float(_ROW_GAP)
        for row, along in enumerate(self._starts):
            self._tops.append(bottom + _ROW_GAP + _LANE_GAP * max(len(lanes[row]) - 1, 0))
            self._shifts.append(Point(indent - along, self._tops[-1] - min(covered[row])))
            bottom = max(covered[row]) + self._shifts[-1].across
        length = max(self.moved(corner).along + size.along for corner, size in boxes)
        self.size = Point(length + (widest + _LANE_GAP if lanes else 0), bottom)

    def moved(self, point: Point) -> Point:
        shift = self._shifts[self._row(point)]
        return Point(point.along + shift.along, point.across + shift.across)

    def way(self, start: Point, end: Point) -> list[Point]:
        """The corners from a layer's end to where an edge begins its bend to `end`, in the next layer."""
        leaving = self.moved(start)
        if (row := self._row(end)) == self._row(start):
            return [leaving]
        lanes = self._lanes[row]
        lane = lanes.index(start.across)
        gap = min(_LANE_GAP, _ROOM_FOR_LANES / len(lanes))
        right = leaving.along + _LANE_GAP + gap * (len(lanes) - lane)
        between = self._tops[row] - _ROW_GAP / 2 - _LANE_GAP * lane
        arrival = self.moved(Point(end.along, start.across))
        left = arrival.along - LAYER_GAP / 2 - gap * (lane + 1)
        return [
            leaving,
            Point(right, leaving.across),
            Point(right, between),
            Point(left, between),
            Point(left, arrival.across),
            Point(arrival.along - LAYER_GAP / 2, arrival.across),
        ]

    def _row(self, point: Point) -> int:
        return bisect_right(self._starts, point.along) - 1
