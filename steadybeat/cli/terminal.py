"""Writes users' text to a terminal as text."""

import re

# Control characters, lone surrogates, and the marks that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: object, *, lines: bool = False) -> str:
    """The text with escape sequences and the like spelt out. `lines` keeps its line breaks and tabs."""
    kept = "\n\t" if lines else ""
    return _ACTIVE.sub(
        lambda found: found[0] if found[0] in kept else found[0].encode("unicode_escape").decode(),
        str(text).replace("\r\n", "\n"),
    )
