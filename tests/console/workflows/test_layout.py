"""Any graph is laid out so that it can be read."""

import random
from itertools import combinations

import pytest

from steadybeat.console.workflows.blocks import fold
from steadybeat.console.workflows.layout import BOX_HEIGHT, layout_of


def tangle(size, seed):
    dice = random.Random(seed)
    return tuple(tuple(dice.sample(range(step), min(step, dice.randrange(4)))) for step in range(size))


CHAIN = ((), *((step,) for step in range(199)))
FAN = ((), *[(0,)] * 198, tuple(range(1, 199)))
# Each step of a chain also needs one that hangs on the first step, so edges pass thousands of layers in all.
COMB = ((), *[(0,)] * 100, (1,), *((100 + step, step + 1) for step in range(1, 100)))
GRAPHS = {"one": ((),), "apart": ((),) * 9, "chain": CHAIN, "fan": FAN, "comb": COMB}
GRAPHS |= {f"tangle of {size}": tangle(size, size) for size in (5, 12, 29, 60, 200)}


@pytest.mark.parametrize("is_narrow", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_each_step_has_a_place_of_its_own_after_its_parents(name, is_narrow):
    parents = GRAPHS[name]
    layout = layout_of(parents, tuple(4 + step % 17 for step in range(len(parents))), is_narrow)
    frame_of = {step: frame for frame in layout.frames for step in frame.block.steps}
    places = [place for frame in layout.frames for place in frame.places]
    assert len(places) == len(frame_of) == len(parents)
    assert all(0 <= x <= layout.width - width and 0 <= y <= layout.height - height for x, y, width, height in places)
    for a, b in combinations(places, 2):
        assert a.x + a.width <= b.x or b.x + b.width <= a.x or a.y + a.height <= b.y or b.y + b.height <= a.y
    for step, before in enumerate(parents):
        end = frame_of[step].rect
        for start in {frame_of[parent].rect for parent in before} - {end}:
            is_below = start.y + start.height < end.y
            assert is_below if is_narrow else start.x + start.width < end.x or (is_below and len(parents) <= 40)


@pytest.mark.parametrize("parents", [CHAIN[:8], CHAIN[:40], FAN[:30], tangle(29, 29)])
def test_an_ordinary_workflow_has_every_step_in_full_within_a_laptops_width(parents):
    layout = layout_of(parents, (8,) * len(parents), False)
    assert {place.height for frame in layout.frames for place in frame.places} == {BOX_HEIGHT}
    assert 700 < layout.width <= 1100


@pytest.mark.parametrize("parents", [CHAIN, FAN])
def test_200_steps_in_a_row_or_side_by_side_need_no_scrolling_sideways(parents):
    assert layout_of(parents, (8,) * 200, False).width <= 1050
    assert layout_of(parents, (8,) * 200, True).width <= 360


def test_a_phone_has_wide_boxes_unless_steps_are_side_by_side():
    line, fork = (layout_of(parents, (8,) * 3, True) for parents in (CHAIN[:3], FAN[:3]))
    assert line.frames[0].rect.width > 250
    assert max(line.width, fork.width) <= 360


def test_only_a_large_graph_loses_the_edges_that_others_imply():
    diamond = ((), (0,), (0, 1))
    assert fold(diamond)[1] == list(diamond)
    assert fold(diamond + ((),) * 30)[1][:3] == [(), (0,), (1,)]
