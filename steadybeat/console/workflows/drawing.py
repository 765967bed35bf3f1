"""A graph as SVG. It is written here and not in a template, which would be too slow for 1,000 steps every second."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from steadybeat.console.ui import wording
from steadybeat.console.ui.tags import tone_and_icon
from steadybeat.console.workflows import states as step_states
from steadybeat.console.workflows.blocks import IN_FULL_UP_TO, Kind
from steadybeat.console.workflows.layout import BOX_HEIGHT, LETTER_WIDTH, NAME_INSET, Frame, Rect, layout_of
from steadybeat.console.workflows.states import UNRELEASED, StepState

_SMALL_LETTER_WIDTH = 5.9
_SHRINKS_UP_TO = {False: 1300, True: 480}
"""By whether the screen is narrow. A graph up to this wide shrinks to fit, and a wider one scrolls."""


class Drawing(NamedTuple):
    width: int
    height: int
    shrinks: bool
    flow: str
    is_in_full: bool
    content: SafeString


def draw(states: Sequence[StepState], link_to: Callable[[StepState], str], *, is_narrow: bool) -> Drawing:
    parents = tuple(state.parents for state in states)
    layout = layout_of(parents, tuple(_length(state.name) for state in states), is_narrow)
    own_edges: list[list[str]] = [[] for _frame in layout.frames]
    edges: dict[str, list[str]] = {"ahead": [], "taken": []}
    for (start, end), path in layout.edges.items():
        own_edges[start].append(path)
        own_edges[end].append(path)
        edges["ahead" if states[layout.frames[end].block.steps[0]].status == UNRELEASED else "taken"].append(path)
    pieces = [f'<path class="edges {kind}" d="{"".join(paths)}"/>' for kind, paths in edges.items()]
    first = step_states.most_urgent(states)
    for frame, paths in zip(layout.frames, own_edges, strict=True):
        members = [states[position] for position in frame.block.steps]
        # Each block has a copy of its own edges, which shows while it is pointed at or focused.
        pieces.append(f'<g class="block"><path class="edges own" d="{"".join(paths)}"/>')
        if frame.block.kind != Kind.STEP:
            pieces.append(_frame(frame, members))
        for state, place in zip(members, frame.places, strict=True):
            link = f'href="{escape(link_to(state))}" tabindex="{0 if state is first else -1}"'
            pieces.append(_node(state, place, link, _description(state, states)))
        pieces.append("</g>")
    shrinks = layout.width <= _SHRINKS_UP_TO[is_narrow]
    flow = "down" if is_narrow else "right"
    return Drawing(
        layout.width, layout.height, shrinks, flow, len(states) <= IN_FULL_UP_TO, SafeString("".join(pieces))
    )


def _frame(frame: Frame, members: list[StepState]) -> str:
    x, y, width, height = frame.rect
    heading = _("%(count)s steps in a row") if frame.block.kind == Kind.CHAIN else _("%(count)s steps side by side")
    counts = Counter(state.status for state in members if state.status)
    tally = [f"{wording.word(status)}: {wording.number(count)}" for status, count in counts.items()]
    terms = [heading % {"count": wording.number(len(members))}, *tally]
    if _length(" · ".join(terms)) * _SMALL_LETTER_WIDTH > width - 22:
        terms = terms[:1]
    return (
        f'<rect class="frame" x="{x}" y="{y}" width="{width}" height="{height}" rx="10"/>'
        f'<text class="small" x="{x + 11}" y="{y + 20}">{escape(" · ".join(terms))}</text>'
        f'<path class="edges" d="{frame.links}"/>'
    )


def _node(state: StepState, place: Rect, link: str, description: str) -> str:
    x, y, width, height = place
    has_details = height == BOX_HEIGHT
    tone, icon = tone_and_icon(state.status) if state.status else ("quiet", "box")
    top = 9 if has_details else 5
    name = _shortened(state.name, (width - NAME_INSET) // LETTER_WIDTH, keeps_end=True)
    pieces = [
        f'<a id="node-{state.position}" class="node {tone} at-{state.status}{" carried" * state.is_carried}" {link}>',
        f'<title>{escape(description)}</title><svg x="{x}" y="{y}" width="{width}" height="{height}">',
        f'<rect class="box" x="1" y="1" width="{width - 2}" height="{height - 2}" rx="7"/>',
        f'<use href="#i-{"carried" if state.is_carried else icon}" x="9" y="{top + 1}" width="14" height="14"/>',
        f'<text x="28" y="{top + 12}">{escape(name)}</text>',
    ]
    if has_details:
        room = int((width - 16) / _SMALL_LETTER_WIDTH)
        pieces.append(f'<text class="small state" x="10" y="39">{escape(_shortened(state.facts, room))}</text>')
        pieces.append(f'<text class="small" x="10" y="54">{escape(_shortened(state.note, room))}</text>')
    if state.share_done is not None:
        pieces.append(
            f'<rect x="7" y="{height - 5}" width="{(width - 14) * state.share_done:.0f}" height="3" rx="1.5"/>'
        )
    return "".join(pieces) + "</svg></a>"


def _description(state: StepState, states: Sequence[StepState]) -> str:
    """Its tooltip, and all that a screen reader gets of its box and its edges."""
    parents = step_states.names_of([states[parent].name for parent in state.parents])
    after = parents and _("After %(steps)s") % {"steps": parents}
    return "\n".join(filter(None, [state.name, state.facts, state.note[:300], state.rules, after]))


def _length(text: str) -> int:
    """In average letters. Capitals are wider, and Chinese and Japanese characters twice as wide."""
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide + sum(map(str.isupper, text)) // 3


def _shortened(text: str, room: int, *, keeps_end: bool = False) -> str:
    """Names often differ only in their ends."""
    if _length(text[: room + 1]) <= room:
        return text
    kept = room * room // max(_length(text[:room]), room) - 1
    end = text[-(kept // 2) :] if keeps_end else ""
    return f"{text[: kept - len(end)].rstrip()}…{end}"
