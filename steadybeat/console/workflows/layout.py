"""Where a graph's steps and edges go, in pixels. It flows to the right, in rows, or, on a phone, downwards."""

import math
from functools import lru_cache
from typing import NamedTuple

from steadybeat.console.workflows import layers
from steadybeat.console.workflows.blocks import IN_FULL_UP_TO, Block, Kind, Parents, fold
from steadybeat.console.workflows.layers import Point
from steadybeat.console.workflows.wrapping import Rows

LETTER_WIDTH = 8
NAME_INSET = 42
"""The width in a box that its name cannot use."""
_MARGIN = 12
_ROW_LENGTH = 1000
"""What fits on a laptop's screen."""
BOX_HEIGHT = 68
_BOXES_UP_TO = 40
"""Among more blocks, a step gets only a chip with its name, so that more of the graph is in view."""
_WIDEST_BOX = 264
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
    is_in_full = len(parents) <= IN_FULL_UP_TO
    has_boxes = {Kind.STEP: len(blocks) <= _BOXES_UP_TO, Kind.FAN: is_in_full, Kind.CHAIN: False}
    narrowest = _narrowest_box(parents, is_narrow)
    tables = [
        _Table.of(block, max(name_lengths[step] for step in block.steps), is_narrow, has_boxes[block.kind], narrowest)
        for block in blocks
    ]
    sizes = [Point(*(table.size[::-1] if is_narrow else table.size)) for table in tables]
    arranged = layers.arrange(block_parents, sizes)
    rows = Rows(arranged, sizes, _ROW_LENGTH if is_in_full and not is_narrow else math.inf)

    def on_page(point: Point) -> tuple[int, int]:
        x, y = reversed(point) if is_narrow else point
        return round(x) + _MARGIN, round(y) + _MARGIN

    def path(route: list[Point]) -> str:
        pieces = ["M{} {}".format(*on_page(rows.moved(route[0])))]
        for leaving, arriving in zip(route[1::2], route[2::2], strict=True):
            *corners, start = rows.way(leaving, arriving)
            end = rows.moved(arriving)
            pieces += ["L{} {}".format(*on_page(corner)) for corner in corners]
            middle = (start.along + end.along) / 2 - 3
            bend = (start, Point(middle, start.across), Point(middle, end.across), end)
            pieces.append("L{} {}C{} {} {} {} {} {}".format(*(value for point in bend for value in on_page(point))))
        return "".join(pieces) + ("m-4-5 4 5 4-5" if is_narrow else "m-5-4 5 4-5 4")

    frames = [table.at(*on_page(rows.moved(corner))) for table, corner in zip(tables, arranged.corners, strict=True)]
    width, height = on_page(rows.size)
    edges = {ends: path(route) for ends, route in arranged.routes.items()}
    return Layout(width + _MARGIN, height + _MARGIN, frames, edges)


def _narrowest_box(parents: Parents, is_narrow: bool) -> int:
    """On a phone, two boxes must fit side by side, unless all steps are in one line."""
    if not is_narrow:
        return 164
    is_one_line = all(step - 1 in parents[step] for step in range(1, len(parents)))
    return _WIDEST_BOX if is_one_line else 142


class _Table(NamedTuple):
    """A block's steps in rows."""

    block: Block
    cell_width: int
    columns: int = 1
    gap: int = 0
    cell_height: int = _CHIP_HEIGHT

    @classmethod
    def of(cls, block: Block, longest_name: int, is_narrow: bool, has_boxes: bool, narrowest: int) -> "_Table":
        width = min(NAME_INSET + LETTER_WIDTH * longest_name, _WIDEST_BOX)
        width, height = (max(width, narrowest), BOX_HEIGHT) if has_boxes else (width, _CHIP_HEIGHT)
        if block.kind == Kind.STEP:
            return cls(block, width, cell_height=height)
        gap = _LINK if block.kind == Kind.CHAIN else _CHIP_GAP
        widest = 290 if is_narrow else 940 if block.kind == Kind.CHAIN else 580
        oblong = math.ceil(math.sqrt(len(block.steps) * 4 * height / width))
        return cls(block, width, max(min(oblong, (widest + gap) // (width + gap)), 1), gap, height)

    @property
    def size(self) -> tuple[int, int]:
        if self.block.kind == Kind.STEP:
            return self.cell_width, self.cell_height
        rows = math.ceil(len(self.block.steps) / self.columns)
        width = max(self.columns * (self.cell_width + self.gap) - self.gap, 200) + 2 * _PADDING
        return width, _HEADING + rows * (self.cell_height + _CHIP_GAP) - _CHIP_GAP + _PADDING

    def at(self, x: int, y: int) -> Frame:
        rect = Rect(x, y, *self.size)
        if self.block.kind == Kind.STEP:
            return Frame(self.block, rect, [rect], "")
        places = []
        for index in range(len(self.block.steps)):
            row, column = divmod(index, self.columns)
            left = x + _PADDING + column * (self.cell_width + self.gap)
            top = y + _HEADING + row * (self.cell_height + _CHIP_GAP)
            places.append(Rect(left, top, self.cell_width, self.cell_height))
        linked = places[:-1] if self.block.kind == Kind.CHAIN else []
        links = "".join(f"M{each.x + each.width + 4} {each.y + each.height // 2 - 4}l4 4-4 4" for each in linked)
        return Frame(self.block, rect, places, links)
