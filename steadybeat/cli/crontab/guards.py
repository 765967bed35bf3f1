"""Tells whether a line's silent, non-zero exit may only mean that it had nothing to do."""

import re

_REDIRECTS_ERRORS = re.compile(r"&>|2>(?!&1)|>[^>]*2>&1")
_PREPARATION = re.compile(r"[\s({]*((cd|\.|source|export|umask|sleep|mkdir)\s|\w+=\S*\s*$)")
_GUARDING_PROGRAM = re.compile(r"(?<![\w.-])(flock|setlock|run-one|solo|test|\[\[?|[pe]?grep|pidof|pkill|exit)\s")


def may_end_quietly(command: str) -> bool:
    """False if it has no guard and sends its errors elsewhere, since it then fails silently too."""
    if not _REDIRECTS_ERRORS.search(command):
        return True
    *conditions, _ = command.split("&&")
    return bool(_GUARDING_PROGRAM.search(command)) or not all(map(_PREPARATION.match, conditions))
