"""The names of teams and tags."""

import unicodedata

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
