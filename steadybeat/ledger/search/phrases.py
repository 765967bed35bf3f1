"""Finds text whatever its case, in any script, and whether its accents are composed or not.

The databases' own case rules differ, and depend on how they were set up. So a phrase becomes a regular expression that
lists every spelling of each letter, and which each database, and Python, matches exactly.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import Any

from django.db.models import F, Lookup, Q

from steadybeat.executors.text import storable_text

_LONGEST_FOLD = 3
"""One character stands for at most this many letters, as "ﬃ" does."""
_LONGEST_PIECE = 5
"""The ways to spell a run of "s" with "ß" grow exponentially, so a longer run is cut."""
_LAST_CASED = 0x1E943
_MARKS = [*map(chr, range(0x300, 0x346)), "\u0653", "\u0654", "\u0655", "\u3099", "\u309a"]

Spellings = set[str]


def fold(text: str) -> str:
    """The same for texts that differ only in case and composition. Turkish's four i's count as one."""
    folded = unicodedata.normalize("NFD", text).casefold().replace("\u0131", "i").replace("i\u0307", "i")
    return unicodedata.normalize("NFC", folded)


class Phrase:
    def __init__(self, text: str) -> None:
        self._letters = _letters_of(fold(storable_text(text)))
        self._pieces = list(_pieces_of(self._letters))

    def in_column(self, name: str) -> Q:
        return Q(_Matches(F(name), self._pattern(set), self._glob(set)))

    def in_json(self, name: str) -> Q:
        """For a `JsonText` column. It also matches within escapes, so check each match with `search`."""
        return Q(_Matches(F(name), self._pattern(_as_json), self._glob(_as_json)))

    def search(self, text: str) -> re.Match[str] | None:
        return self._compiled.search(text)

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self._pattern(set))

    def _pattern(self, stored: Callable[[Iterable[str]], Spellings]) -> str:
        def any_of(texts: Iterable[str]) -> str:
            # Not a class of characters, which a PostgreSQL database in SQL_ASCII would take for one of bytes.
            return "|".join(map(re.escape, sorted(stored(texts), key=lambda text: (-len(text), text))))

        def either(ways: list[list[Spellings]]) -> str:
            return "|".join("".join(f"(?:{any_of(each)})" for each in way) for way in ways)

        pattern = "".join(f"(?:{either(ways)})" for ways in self._pieces)
        # "cafe" is not in "café", also if its accent is a character of its own.
        last = self._letters[-1]
        accents = [mark for mark in _MARKS if len(fold(last + mark)) == len(last) and fold(last + mark) != last]
        return f"{pattern}(?!{any_of(accents)})" if accents else pattern

    def _glob(self, stored: Callable[[Iterable[str]], Spellings]) -> str:
        """Matches all that the pattern does, and little else."""
        glob = "*"
        for ways in self._pieces:
            starts = stored(text for way in ways for text in way[0])
            firsts = "".join(sorted({text[0] for text in starts}))
            glob += firsts if len(firsts) == 1 and firsts not in "*?[" else f"[{firsts}]"
            if len(ways) > 1 or len(ways[0]) > 1 or max(map(len, starts)) > 1:
                glob += "*"
        return glob.removesuffix("*") + "*"


class _Matches(Lookup):
    prepare_rhs = False

    def __init__(self, column: F, pattern: str, glob: str) -> None:
        super().__init__(column, (pattern, glob))

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, _ = self.process_lhs(compiler, connection)
        pattern, glob = self.rhs
        if connection.vendor == "postgresql":
            return f"""({column} <> '' AND {column} COLLATE "C" ~ %s)""", [pattern]
        if connection.vendor == "mysql":
            return f"(LENGTH({column}) > 0 AND {column} REGEXP %s)", [f"(?-i){pattern}"]
        # Django's REGEXP for SQLite calls Python, which is too slow for every row.
        return f"({column} GLOB %s AND {column} REGEXP %s)", [glob, pattern]


def _as_json(texts: Iterable[str]) -> Spellings:
    """Most of the ledger escapes what is not ASCII, but enqueueing on PostgreSQL does not."""
    return {json.dumps(text, ensure_ascii=escapes)[1:-1] for text in texts for escapes in (True, False)}


def _letters_of(text: str) -> list[str]:
    """Each with its accents."""
    letters: list[str] = []
    for character in text:
        if letters and unicodedata.combining(character):
            letters[-1] += character
        else:
            letters.append(character)
    return letters


def _pieces_of(letters: list[str]) -> Iterator[list[list[Spellings]]]:
    """Cuts the letters where no character can stand for both neighbours. Gives the ways to write each piece."""
    spans = {
        (start, end): spellings
        for start in range(len(letters))
        for end in range(start + 1, min(start + _LONGEST_FOLD, len(letters)) + 1)
        if (spellings := _spellings("".join(letters[start:end]), end - start, start == 0, end == len(letters)))
    }

    def ways(start: int, stop: int) -> list[list[Spellings]]:
        ends = [end for end in range(start + 1, stop + 1) if (start, end) in spans]
        return [[spans[start, end], *rest] for end in ends for rest in ways(end, stop)] if start < stop else [[]]

    start = 0
    for cut in range(1, len(letters) + 1):
        is_joined = any((cut - before, cut + after) in spans for before, after in ((1, 1), (1, 2), (2, 1)))
        if not is_joined or cut - start == _LONGEST_PIECE:
            yield ways(start, cut)
            start = cut


def _spellings(folded: str, length: int, is_first: bool, is_last: bool) -> Spellings:
    """The ways to write these letters as one. At a phrase's ends that may stand for more: "stras" is in "Straße"."""
    single, multiple = _unfolded()
    found = set(multiple.get(folded, ()))
    for letters, characters in multiple.items() if is_first or is_last else ():
        if (is_first and letters.endswith(folded)) or (is_last and letters.startswith(folded)):
            found |= characters
    if length == 1:
        found |= {folded, *single.get(folded, ()), *(each + folded[1:] for each in single.get(folded[0], ()))}
    for text in list(found):
        for apart in (unicodedata.normalize("NFD", each) for each in (text, text.lower(), text.upper())):
            forms = {unicodedata.normalize("NFC", apart[:at]) + apart[at:] for at in range(min(len(apart), 4) + 1)}
            found |= {form for form in forms if length == 1 and fold(form) == folded}
    return found


@cache
def _unfolded() -> tuple[dict[str, Spellings], dict[str, Spellings]]:
    """The characters that fold to each letter, and those that fold to several."""
    single: dict[str, Spellings] = defaultdict(set)
    multiple: dict[str, Spellings] = defaultdict(set)
    for character in map(chr, range(_LAST_CASED + 1)):
        is_changed = character.casefold() != character or not unicodedata.is_normalized("NFC", character)
        if is_changed or character == "\u0131":
            folded = fold(character)
            (single if len(_letters_of(folded)) == 1 else multiple)[folded].add(character)
    return dict(single), dict(multiple)
