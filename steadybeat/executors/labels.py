"""The names of teams and tags."""

import difflib
import unicodedata
from collections.abc import Iterable

from steadybeat.executors.names import is_readable

LABEL_LIMIT = 64


def parse_label(text: str) -> str:
    """The name of a team or a tag. Raises ValueError."""
    text = unicodedata.normalize("NFC", text.strip())
    if not 0 < len(text) <= LABEL_LIMIT:
        raise ValueError(f"must have 1 to {LABEL_LIMIT} characters")
    if not is_readable(text) or any(sign in text for sign in ',"\\'):
        raise ValueError("must not hold commas, double quotes, backslashes, line breaks or invisible characters")
    return text


def nearest(name: str, choices: Iterable[str]) -> str:
    """A "did you mean" suffix, or "". Names that are exact in case are often mistyped in just that."""
    by_folded = {each.casefold(): each for each in choices}
    closest = difflib.get_close_matches(name.casefold(), list(by_folded), n=1)
    return f'; did you mean "{by_folded[closest[0]]}"?' if closest else ""
