"""The ways in which programs write a secret down: quoted, escaped or encoded, and one of these inside another."""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from html.entities import codepoint2name

_PLAIN_RUN = re.compile(r"[A-Za-z0-9]+")
_UNIT = re.compile(r"([A-Za-z0-9]+)|(\\*)([^\\]|\Z)")
_BACKSLASH = r"(?:\\|%(?:25)?5[Cc])"
_MOST_BACKSLASHES = 16
"""What five layers of quoting make of an escape's one."""
_LONGEST_ESCAPE = 4 * (_MOST_BACKSLASHES + 3)
_LETTERS = {"\a": "a", "\b": "b", "\t": "t", "\n": "n", "\v": "v", "\f": "f", "\r": "r", "\x1b": "[eE]"}
_SHORTEST_ENCODED = 6
_BASE64_LINE = 76
_TO_URL_SAFE = str.maketrans("+/", "-_")


class Spelling:
    """Finds a text, however those of its characters are escaped that are not ASCII letters or digits."""

    def __init__(self, text: str, lead: str = "", trail: str = "") -> None:
        """`lead` and `trail` are patterns for what is replaced along with the text."""
        self.text, self._lead, self._trail = text, lead, trail
        runs = _PLAIN_RUN.findall(text)
        # No escaping changes this, so a text without it needs no pattern compiled or searched.
        self.anchor: str = max(runs, key=len, default="")
        self.longest = len(text) + (len(text) - sum(map(len, runs))) * _LONGEST_ESCAPE + 4

    def is_in(self, text: str) -> bool:
        return self.anchor in text and self._pattern.search(text) is not None

    def is_a_word_of(self, text: str) -> bool:
        return self._word_pattern.search(text) is not None

    def replaced(self, text: str, replacement: str) -> str:
        return self._pattern.sub(replacement, text)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        units = (plain or _unit(len(backslashes), char) for plain, backslashes, char in _UNIT.findall(self.text))
        return re.compile(self._lead + "".join(units) + self._trail)

    @cached_property
    def _word_pattern(self) -> re.Pattern[str]:
        return re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}})){self._pattern.pattern}(?![A-Za-z0-9])")


@lru_cache(maxsize=1024)
def spelling_of(text: str) -> Spelling:
    return Spelling(text)


@lru_cache(maxsize=256)
def encodings_of(secret: str) -> tuple[Spelling, ...]:
    """In hexadecimal and in base64, also as a part of something longer, such as "user:password"."""
    found: dict[str, Spelling] = {}
    for data in byte_forms(secret):
        whole = b64encode(data).decode()
        for text in (whole, data.hex(), data.hex().upper()):
            if len(text) > _SHORTEST_ENCODED:
                found[text] = Spelling(text)
        for core in _base64_cores(data):
            for text in (core, core.translate(_TO_URL_SAFE)):
                if len(text) >= _SHORTEST_ENCODED:
                    # The characters on either side hold a few of its bits.
                    found[text] = Spelling(text, "[A-Za-z0-9+/_-]?", "[A-Za-z0-9+/_-]?={0,2}")
    return tuple(found.values())


def byte_forms(text: str) -> set[bytes]:
    """HTTP clients encode a password as Latin-1."""
    forms = set()
    for encoding in ("utf-8", "latin-1"):
        with suppress(UnicodeError):
            forms.add(text.encode(encoding, "surrogateescape"))
    return forms


def _base64_cores(data: bytes) -> Iterator[str]:
    """The characters that depend on the data alone, for each of its three positions in a group of bytes."""
    for offset in range(3):
        core = b64encode(bytes(offset) + data).decode()[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
        yield core
        if not offset:  # As the base64 command breaks it into lines.
            yield from (core[at : at + _BASE64_LINE] for at in range(0, len(core), _BASE64_LINE))


def _unit(backslashes: int, char: str) -> str:
    """A character with the backslashes before it. Matched apart from those that escape it, they would backtrack."""
    most = (backslashes + 1) * _MOST_BACKSLASHES * 2
    lead = f"{_BACKSLASH}{{{backslashes},{most}}}"
    if not char:
        return lead if backslashes else ""
    return lead + (char if _PLAIN_RUN.fullmatch(char) else _escapes(char))


def _escapes(char: str) -> str:
    """Its forms, each without its first backslashes."""
    code, more = ord(char), f"{_BACKSLASH}{{1,{_MOST_BACKSLASHES}}}"
    halves = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [more.join(f"u{half}" for half in halves), f"U{code:08x}", rf"[ux]\{{0*{code:x}\}}"]
    coded = [f"&#0*{code};", f"&#x0*{code:x};"]
    plain = [re.escape(char)]
    for data in sorted(byte_forms(char), key=len, reverse=True):
        escapes += [more.join(f"x{byte:02x}" for byte in data), more.join(f"{byte:03o}" for byte in data)]
        coded.append("".join(f"%(?:25)?{byte:02x}" for byte in data))
        plain += [re.escape(data.decode("latin-1")), re.escape(data.decode(errors="replace"))]
    if name := "apos" if char == "'" else codepoint2name.get(code):
        coded.append(f"&(?:amp;)?{name};")
    if char in _LETTERS:
        escapes.append(_LETTERS[char])
    forms = [f"(?i:{'|'.join(coded)})", rf"(?:(?<=\\)|(?<=%5[Cc]))(?i:{'|'.join(escapes)})"]
    return f"(?:{'|'.join([*forms, *_quoted(char), *dict.fromkeys(plain)])})"


def _quoted(char: str) -> list[str]:
    """What shells, SQL, CSV, forms and terminals make of a character."""
    forms = {"'": ["'\"'\"'", "'''", "''"], '"': ['""'], " ": ["+"], "\n": ["\r\n"]}.get(char, [])
    return [rf"\\{{0,{_MOST_BACKSLASHES * 2}}}".join(map(re.escape, form)) for form in forms]
