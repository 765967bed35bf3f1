"""Tells which stored item an edited one is, from what the editor could see of it. In doubt, it is none of them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from steadybeat.executors.jobs.redaction import children
from steadybeat.executors.jobs.restoring.values import Path, leaves, words_of

_NAMING_KEY = re.compile(r"(^|_)(name|user(name)?|login|account|id|e?mail|tenant|customer)$")
_TUNING_KEY = re.compile(r"(^|_)(port|timeout|retries|limit|size|weight|priority|note|description)$")

_Facts = frozenset[tuple[Path, Any]]


def positions(items: list[Any], shown: list[Any], placeholder: str) -> dict[int, int]:
    """The stored position of each item that can be recognized, by its new one."""
    hidden = _hidden_paths(shown, placeholder)
    found: dict[int, int] = {}
    before = _grouped(shown, _look)
    for look, now in _grouped(items, _look).items():
        if len(now) == len(before.get(look, ())):
            found.update(zip(now, before[look], strict=True))
    before = _grouped(shown, lambda item: _identity(item, hidden))
    for identity, now in _grouped(items, lambda item: _identity(item, hidden)).items():
        was = before.get(identity, [])
        # Without a name, an edited item can be told from a new one only while it stays in its place.
        is_certain = _names(identity) or (now == was and len(items) == len(shown))
        if is_certain and len(now) == len(was) == 1 and isinstance(items[now[0]], dict | list):
            found[now[0]] = was[0]
    return found


def displaced(items: Mapping[str, Any], shown: Mapping[str, Any], placeholder: str) -> set[str]:
    """The keys whose values seem to have changed hands, as when the users of `primary` and `backup` are swapped."""
    hidden = _hidden_paths(list(shown.values()), placeholder)
    gained = {}
    lost = {}
    for key in {*items, *shown}:
        now, was = (_identity(each, hidden) if isinstance(each, dict) else _Facts() for each in _at(key, items, shown))
        gained[key] = now - was
        lost[key] = was - now
    moved = _Facts().union(*gained.values()) & _Facts().union(*lost.values())
    # Bare secrets may belong by position to the items of another list, as `passwords` do to `users`.
    shifted = {len(shown[key]) for key in shown if _is_shifted(*_at(key, items, shown))}
    bare = {key for key, was in shown.items() if isinstance(was, list) and was == [placeholder] * len(was)}
    return {key for key in shown if (gained[key] | lost[key]) & moved or (key in bare and len(shown[key]) in shifted)}


def _at(key: str, *mappings: Mapping[str, Any]) -> list[Any]:
    return [each.get(key) for each in mappings]


def _is_shifted(now: Any, was: Any) -> bool:
    if not (isinstance(now, list) and isinstance(was, list)):
        return False
    before = _grouped(was, _look)
    return any(at not in before.get(_look(item), [at]) for at, item in enumerate(now))


def _look(item: Any) -> str:
    return json.dumps(item, sort_keys=True, default=str)


def _grouped(items: list[Any], key: Callable[[Any], Hashable]) -> dict[Any, list[int]]:
    groups = defaultdict(list)
    for at, item in enumerate(items):
        groups[key(item)].append(at)
    return dict(groups)


def _hidden_paths(shown: list[Any], placeholder: str) -> set[Path]:
    return {path for item in shown for path, leaf in leaves(item) if leaf == placeholder}


def _identity(item: Any, hidden: set[Path]) -> _Facts:
    """The item's names, or else its texts and numbers. The lists inside it have items of their own."""
    facts = _Facts(
        (path, leaf)
        for path, leaf in leaves(children(item))
        if path not in hidden and type(leaf) in (str, int) and all(isinstance(step, str) for step in path[1:])
    )
    return _names(facts) or _Facts(fact for fact in facts if not _TUNING_KEY.search(words_of(fact[0])))


def _names(facts: _Facts) -> _Facts:
    return _Facts(fact for fact in facts if _NAMING_KEY.search(words_of(fact[0])))
