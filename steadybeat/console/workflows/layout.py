"""Where a graph's steps and edges go, in pixels. It flows to the right or, on a phone, downwards."""

import math
from functools import lru_cache
from typing import NamedTuple

from steadybeat.console.workflows import layers
from steadybeat.console.workflows.blocks import Block, Kind, fold
from steadybeat.console.workflows.layers import Point

LETTER_WIDTH = 8
NAME_INSET = 36
"""The width in a box that its name cannot use."""
_MARGIN = 12
BOX_HEIGHT = 68
_BOXES_UP_TO = 40
"""Among more blocks, a step gets only a chip with its name, so that more of the graph is in view."""
_CHIP_HEIGHT = 26
_CHIP_GAP = 5
_LINK = 14
_PADDING = 12
_HEADING = 32


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Frame(NamedTuple):
    """Where a block is."""

    block: Block
    rect: Rect
    places: list[Rect]
    """Those of its steps."""
    links: str
    """The SVG path of the arrows between a chain's steps."""


class Layout(NamedTuple):
    width: int
    height: int
    frames: list[Frame]
    edges: dict[tuple[int, int], str]
    """SVG paths, by the frames that they join."""


@lru_cache(maxsize=32)
def layout_of(parents: tuple[tuple[int, ...], ...], name_lengths: tuple[int, ...], is_narrow: bool) -> Layout:
    """Cached, since a page asks again every second."""
    blocks, block_parents = fold(parents)
    has_boxes = len(blocks) <= _BOXES_UP_TO
    tables = [
        _Table.of(block, max(name_lengths[step] for step in block.steps), is_narrow, has_boxes) for block in blocks
    ]

    def on_page(point: Point) -> tuple[int, int]:
        x, y = reversed(point) if is_narrow else point
        return round(x) + _MARGIN, round(y) + _MARGIN

    def path(route: list[Point]) -> str:
        pieces = ["M{} {}".format(*on_page(route[0]))]
        for start, end in zip(route[1::2], route[2::2], strict=True):
            middle = (start.along + end.along) / 2 - 3
            bend = (start, Point(middle, start.across), Point(middle, end.across), end)
            pieces.append("L{} {}C{} {} {} {} {} {}".format(*(value for point in bend for value in on_page(point))))
        return "".join(pieces) + ("m-4-5 4 5 4-5" if is_narrow else "m-5-4 5 4-5 4")

    sizes = [Point(*(table.size[::-1] if is_narrow else table.size)) for table in tables]
    arranged = layers.arrange(block_parents, sizes)
    frames = [table.at(*on_page(corner)) for table, corner in zip(tables, arranged.corners, strict=True)]
    width, height = on_page(arranged.size)
    edges = {ends: path(route) for ends, route in arranged.routes.items()}
    return Layout(width + _MARGIN, height + _MARGIN, frames, edges)


class _Table(NamedTuple):
    """A block's steps in rows."""

    block: Block
    cell_width: int
    columns: int = 1
    gap: int = 0
    cell_height: int = _CHIP_HEIGHT

    @classmethod
    def of(cls, block: Block, longest_name: int, is_narrow: bool, has_boxes: bool) -> "_Table":
        width = min(NAME_INSET + LETTER_WIDTH * longest_name, 264)
        if block.kind == Kind.STEP:
            return (
                cls(block, max(width, 146 if is_narrow else 164), cell_height=BOX_HEIGHT)
                if has_boxes
                else cls(block, width)
            )
        gap = _LINK if block.kind == Kind.CHAIN else _CHIP_GAP
        widest = 290 if is_narrow else 940 if block.kind == Kind.CHAIN else 580
        oblong = math.ceil(math.sqrt(len(block.steps) * 4 * _CHIP_HEIGHT / width))
        return cls(block, width, max(min(oblong, (widest + gap) // (width + gap)), 1), gap)

    @property
    def size(self) -> tuple[int, int]:
        if self.block.kind == Kind.STEP:
            return self.cell_width, self.cell_height
        rows = math.ceil(len(self.block.steps) / self.columns)
        width = max(self.columns * (self.cell_width + self.gap) - self.gap, 200) + 2 * _PADDING
        return width, _HEADING + rows * (_CHIP_HEIGHT + _CHIP_GAP) - _CHIP_GAP + _PADDING

    def at(self, x: int, y: int) -> Frame:
        rect = Rect(x, y, *self.size)
        if self.block.kind == Kind.STEP:
            return Frame(self.block, rect, [rect], "")
        places = []
        for index in range(len(self.block.steps)):
            row, column = divmod(index, self.columns)
            left = x + _PADDING + column * (self.cell_width + self.gap)
            places.append(Rect(left, y + _HEADING + row * (_CHIP_HEIGHT + _CHIP_GAP), self.cell_width, _CHIP_HEIGHT))
        linked = places[:-1] if self.block.kind == Kind.CHAIN else []
        links = "".join(f"M{each.x + each.width + 4} {each.y + each.height // 2 - 4}l4 4-4 4" for each in linked)
        return Frame(self.block, rect, places, links)
