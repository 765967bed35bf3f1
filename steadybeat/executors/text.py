"""Text for error messages and for storage."""

import difflib
from collections.abc import Iterable


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A "did you mean" suffix for an error message, or an empty string if no choice is close to `word`."""
    closest = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f'; did you mean "{closest[0]}"?' if closest else ""


def storable_text(text: str) -> str:
    """Replace the characters that databases reject: NUL bytes and lone surrogates."""
    return text.replace("\0", "\N{SYMBOL FOR NULL}").encode(errors="backslashreplace").decode()


def shortened(text: str, limit: int) -> str:
    """Truncate text to the limit by cutting out its middle, since a traceback ends with the error message."""
    if len(text) <= limit:
        return text
    kept = (limit - 50) // 2
    return f"{text[:kept]} [... {len(text) - 2 * kept:,} characters cut ...] {text[-kept:]}"
