"""Folds a graph's wide fans and long chains into blocks, so that hundreds of steps fit on a screen."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

Parents = Sequence[tuple[int, ...]]
"""For each step or block, the positions of those that it comes after. These are all lower than its own."""

FAN_FROM = 6
CHAIN_FROM = 8
IN_FULL_UP_TO = 40
"""In a graph of no more steps, each has a box with its details, and chains are not folded."""
ALL_EDGES_UP_TO = 30
"""A graph of more steps is drawn without the edges that others imply."""


class Kind(StrEnum):
    STEP = "step"
    FAN = "fan"
    CHAIN = "chain"


class Block(NamedTuple):
    kind: Kind
    steps: list[int]


def fold(parents: Parents) -> tuple[list[Block], Parents]:
    """The blocks, and the parents of each."""
    if len(parents) > ALL_EDGES_UP_TO:
        parents = _without_implied(parents)
    followers = followers_of(parents)
    alike = defaultdict(list)
    chains: dict[int, list[int]] = {}  # By their last step.
    for step, before in enumerate(parents):
        alike[frozenset(before), tuple(followers[step])].append(step)
        chains[step] = chains.pop(before[0]) if len(before) == 1 and len(followers[before[0]]) == 1 else []
        chains[step].append(step)
    blocks = [Block(Kind.FAN, steps) for steps in alike.values() if len(steps) >= FAN_FROM]
    if len(parents) > IN_FULL_UP_TO:
        blocks += [Block(Kind.CHAIN, steps) for steps in chains.values() if len(steps) >= CHAIN_FROM]
    folded = {step for block in blocks for step in block.steps}
    blocks += [Block(Kind.STEP, [step]) for step in range(len(parents)) if step not in folded]
    blocks.sort(key=lambda block: block.steps[0])
    block_of = {step: index for index, block in enumerate(blocks) for step in block.steps}
    return blocks, [tuple(sorted({block_of[step] for step in parents[block.steps[0]]})) for block in blocks]


def followers_of(parents: Parents) -> list[list[int]]:
    followers: list[list[int]] = [[] for _ in parents]
    for step, before in enumerate(parents):
        for parent in before:
            followers[parent].append(step)
    return followers


def _without_implied(parents: Parents) -> Parents:
    ancestors: list[int] = []  # A bit for each step.
    direct = []
    for before in parents:
        implied = 0
        for parent in before:
            implied |= ancestors[parent]
        direct.append(tuple(parent for parent in before if not implied >> parent & 1))
        ancestors.append(implied | sum(1 << parent for parent in direct[-1]))
    return direct
