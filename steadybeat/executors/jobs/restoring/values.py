"""Walks the nested lists and mappings of settings."""

import re
from collections.abc import Iterator
from typing import Any

from steadybeat.executors.jobs.redaction import children

Path = tuple[str | int, ...]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for step, item in children(value).items():
            yield from leaves(item, (*path, step))
    else:
        yield path, value


def keys_in(path: Path) -> tuple[str, ...]:
    """The path without its positions in lists."""
    return tuple(step for step in path if isinstance(step, str))


def words_of(path: Path) -> str:
    """The path's last key in lower case, with "_" between its words however they were joined."""
    key = "".join(keys_in(path)[-1:])
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", key).lower()


def dotted(path: Path) -> str:
    return ".".join(map(str, path))
