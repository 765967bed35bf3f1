"""Tells which silent, non-zero exits of a line may only mean that it had nothing to do."""

import re
from typing import NamedTuple

_REDIRECTS_ERRORS = re.compile(r"&>|2>(?!&1)|>[^>]*2>&1")
_DISCARDS_OUTPUT = re.compile(r"(?<!2)> */dev/null")
_PREPARATION = re.compile(r"[\s({]*((cd|\.|source|export|umask|sleep|mkdir)\s|\w+=\S*\s*$)")
_TEST = re.compile(r"[\s({!]*+(\S*/)?(test|\[\[?|[pe]?grep|pidof|pkill|which|type|command|mountpoint)\s")
_LOCK = re.compile(r"(?<![\w.-])((flock|setlock) +-|run-one |solo )")
_FURTHER_CODES = {"command": 127, "type": 127, "mountpoint": 32}


class Excuse(NamedTuple):
    codes: list[int] | None = None
    """None stands for every code."""
    hides_failures: bool = False


def excuse_of(command: str) -> Excuse:
    """A failure shows by its output, unless the line sends that elsewhere. Then only its guards' codes are excused."""
    *pieces, last = re.split(r"(&&|\|\|)", command)
    if not any(_REDIRECTS_ERRORS.search(piece) and not _TEST.match(piece) for piece in (*pieces, last)):
        return Excuse()
    codes = {1} if _LOCK.search(command) else set()
    is_grouped = command.lstrip().startswith(("(", "{"))  # The redirection at its end is then for every piece.
    for condition in (piece for piece, operator in zip(pieces[::2], pieces[1::2], strict=True) if operator == "&&"):
        if test := _TEST.match(condition):
            codes |= {1, _FURTHER_CODES.get(test[2], 1)}
        elif _DISCARDS_OUTPUT.search(condition):
            return Excuse(hides_failures=True)
        elif not (is_grouped or _PREPARATION.match(condition) or _REDIRECTS_ERRORS.search(condition)):
            codes.add(1)
    return Excuse(sorted(codes), hides_failures=bool(codes))
