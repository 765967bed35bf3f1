"""A layered layout of boxes, which knows nothing of steps. Edges lead along one axis, and layers lie across it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from steadybeat.console.workflows.blocks import Parents, followers_of

LAYER_GAP = 40
_BOX_GAP = 14
_MAX_LEAD = 160
_SWEEPS = 3
_MAX_PASSAGES = 4000
"""Beyond this many, long edges go straight to their end, behind the boxes."""


class Point(NamedTuple):
    along: float
    across: float


class Layers(NamedTuple):
    corners: list[Point]
    routes: dict[tuple[int, int], list[Point]]
    """By parent and follower. A route's pairs of points are straight stretches, with a bend between each two."""
    size: Point


@dataclass(eq=False)
class _Slot:
    """The room in a layer for a box, or for the passage of one box's edges to later layers."""

    layer: int
    breadth: float = 0
    axis: float = 0
    before: list["_Slot"] = field(default_factory=list)
    after: list["_Slot"] = field(default_factory=list)

    @property
    def lead(self) -> float:
        """From its start to where its edges meet it. For a tall block that is near the top, which is seen first."""
        return min(self.breadth / 2, _MAX_LEAD)


def arrange(parents: Parents, sizes: Sequence[Point]) -> Layers:
    followers = followers_of(parents)
    boxes = [_Slot(layer, size.across) for layer, size in zip(_ranks(parents, followers), sizes, strict=True)]
    passages = _connect(boxes, followers)
    layers = defaultdict(list)
    for slot in (slots := [*boxes, *(slot for each in passages for slot in each)]):
        layers[slot.layer].append(slot)
    _spread([layers[index] for index in range(len(layers))])
    edge = min(slot.axis - slot.lead for slot in slots)
    for slot in slots:
        slot.axis -= edge

    depths = [0.0] * len(layers)
    for box, size in zip(boxes, sizes, strict=True):
        depths[box.layer] = max(depths[box.layer], size.along)
    starts = [0.0]
    for depth in depths:
        starts.append(starts[-1] + depth + LAYER_GAP)

    def stretch(slot: _Slot, skip: float = 0) -> list[Point]:
        start = starts[slot.layer]
        return [Point(start + skip, slot.axis), Point(start + depths[slot.layer], slot.axis)]

    routes = {}
    for parent, box in enumerate(boxes):
        for follower in followers[parent]:
            end = boxes[follower]
            between = [point for slot in passages[parent] if slot.layer < end.layer for point in stretch(slot)]
            routes[parent, follower] = [*stretch(box, sizes[parent].along), *between, stretch(end)[0]]
    corners = [Point(starts[box.layer], box.axis - box.lead) for box in boxes]
    breadth = max(slot.axis - slot.lead + slot.breadth for slot in slots)
    return Layers(corners, routes, Point(starts[-1] - LAYER_GAP, breadth))


def _ranks(parents: Parents, followers: list[list[int]]) -> list[int]:
    ranks: list[int] = []
    for before in parents:
        ranks.append(max((ranks[parent] + 1 for parent in before), default=0))
    for box, after in enumerate(followers):
        if after and not parents[box]:  # Next to the first that needs it, which shortens its edges.
            ranks[box] = min(ranks[follower] for follower in after) - 1
    return ranks


def _connect(boxes: list[_Slot], followers: list[list[int]]) -> list[list[_Slot]]:
    """Links the slots of neighbouring layers. Returns each box's passages."""
    crossed = [
        range(box.layer + 1, max((boxes[follower].layer for follower in after), default=0))
        for box, after in zip(boxes, followers, strict=True)
    ]
    has_room = sum(map(len, crossed)) <= _MAX_PASSAGES
    passages = [[_Slot(layer) for layer in layers] if has_room else [] for layers in crossed]
    for box, after, own in zip(boxes, followers, passages, strict=True):
        line = [box, *own]
        for end in (*own, *(boxes[follower] for follower in after)):
            start = line[min(end.layer - box.layer, len(line)) - 1]
            start.after.append(end)
            end.before.append(start)
    return passages


def _spread(layers: list[list[_Slot]]) -> None:
    """Moves each slot towards its neighbours, which both untangles edges and straightens them."""
    for is_forward in [True, False] * _SWEEPS + [True]:
        for layer in layers if is_forward else reversed(layers):
            for slot in layer:
                if neighbours := slot.before if is_forward else slot.after:
                    slot.axis = fmean([each.axis for each in neighbours])
            layer.sort(key=lambda slot: round(slot.axis))
            _separate(layer)


def _separate(layer: list[_Slot]) -> None:
    """Ends all overlaps with the least movement: slots that touch move as one, to the mean of where they want to be."""
    offsets = []
    offset = 0.0
    groups: list[tuple[float, int]] = []
    for slot in layer:
        offsets.append(offset + slot.lead)
        offset += slot.breadth + _BOX_GAP
        total = slot.axis - offsets[-1]
        count = 1
        while groups and groups[-1][0] / groups[-1][1] > total / count:
            total += groups[-1][0]
            count += groups.pop()[1]
        groups.append((total, count))
    shifts = [total / count for total, count in groups for _ in range(count)]
    for slot, own, shift in zip(layer, offsets, shifts, strict=True):
        slot.axis = own + shift
