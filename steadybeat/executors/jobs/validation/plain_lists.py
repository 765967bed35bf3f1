"""Reads a list as people type one into a form or a command: with commas or line breaks between its items."""

import re

from steadybeat.executors.jobs.schema import NULLS, Shape
from steadybeat.executors.jobs.yaml_parser import Bare, read_documents

_QUOTED = r'"(?:[^"\\]|\\.)*"' + r"|'(?:[^']|'')*'"
_ITEM = re.compile(rf"\s*((?:{_QUOTED})(?=\s*(?:,|$))|[^,]+)")
_DASH = re.compile(r"\s*-(\s+|$)")


def takes_words(shape: Shape) -> bool:
    """Whether the list's items may be other than lists and mappings."""
    return any(map(shape.child(0).allows, ("string", "integer", "number", "boolean")))


def items_in(text: str, shape: Shape) -> list[str] | None:
    """None if the text is to be read as YAML or JSON. Raises YamlError."""
    item = shape.child(0)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if text.strip() in NULLS or text.lstrip().startswith(("[", "{")) or not takes_words(shape):
        return None
    if any(map(_DASH.match, lines)):
        if item.allows("object") or item.allows("array") or re.search(r"^\s*- +[|>][-+]?$", text, re.MULTILINE):
            return None
        lines = [line[dash.end() :] if (dash := _DASH.match(line)) else line for line in lines if line[:2] != "# "]
    else:
        lines = [word for line in lines for word in _ITEM.findall(line)]
    return [_unquoted(word) for line in lines if (word := line.strip())]


def _unquoted(word: str) -> str:
    return str(read_documents(word.encode(errors="replace"))[0].value) if re.fullmatch(_QUOTED, word) else Bare(word)
