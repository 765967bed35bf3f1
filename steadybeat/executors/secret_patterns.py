"""Patterns that find a secret after it has been quoted, escaped or encoded, or several of these in turn."""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from html.entities import codepoint2name

_PLAIN_RUN = re.compile(r"[A-Za-z0-9]+")
_UNIT = re.compile(r"([A-Za-z0-9]+)|(\\*)([^\\]|\Z)")
_BACKSLASH = r"(?:\\|%(?:25)?5[Cc])"
_MAX_BACKSLASHES = 16
"""The one backslash of an escape, after five layers of quoting."""
_LONGEST_ESCAPE = 4 * (_MAX_BACKSLASHES + 3)
_LETTERS = {"\a": "a", "\b": "b", "\t": "t", "\n": "n", "\v": "v", "\f": "f", "\r": "r", "\x1b": "[eE]"}
_MIN_ENCODED_LENGTH = 6
_BASE64_LINE = 76
_TO_URL_SAFE = str.maketrans("+/", "-_")


class SecretPattern:
    """Matches a text in which any character other than an ASCII letter or digit may have been escaped."""

    def __init__(self, text: str, prefix: str = "", suffix: str = "") -> None:
        """`prefix` and `suffix` are regular expressions for surrounding characters that are replaced too."""
        self.text = text
        self._prefix = prefix
        self._suffix = suffix
        runs = _PLAIN_RUN.findall(text)
        # Escaping never changes the anchor. If a text lacks it, the pattern need not be compiled or searched for.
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
        return re.compile(self._prefix + "".join(units) + self._suffix)

    @cached_property
    def _word_pattern(self) -> re.Pattern[str]:
        return re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}})){self._pattern.pattern}(?![A-Za-z0-9])")


@lru_cache(maxsize=1024)
def pattern_for(text: str) -> SecretPattern:
    return SecretPattern(text)


@lru_cache(maxsize=256)
def encodings_of(secret: str) -> tuple[SecretPattern, ...]:
    """Patterns for the secret in hexadecimal and in base64, also when encoded within a text like "user:password"."""
    found: dict[str, SecretPattern] = {}
    for data in byte_forms(secret):
        whole = b64encode(data).decode()
        for text in (whole, data.hex(), data.hex().upper()):
            if len(text) > _MIN_ENCODED_LENGTH:
                found[text] = SecretPattern(text)
        for core in _base64_cores(data):
            for text in (core, core.translate(_TO_URL_SAFE)):
                if len(text) >= _MIN_ENCODED_LENGTH:
                    # The base64 character on either side contains a few bits of the secret.
                    found[text] = SecretPattern(text, "[A-Za-z0-9+/_-]?", "[A-Za-z0-9+/_-]?={0,2}")
    return tuple(found.values())


def byte_forms(text: str) -> set[bytes]:
    """The text as UTF-8 and as Latin-1, which HTTP clients use for passwords."""
    forms = set()
    for encoding in ("utf-8", "latin-1"):
        with suppress(UnicodeError):
            forms.add(text.encode(encoding, "surrogateescape"))
    return forms


def _base64_cores(data: bytes) -> Iterator[str]:
    """The base64 characters that depend only on `data`, for each of its three alignments in a longer input."""
    for offset in range(3):
        core = b64encode(bytes(offset) + data).decode()[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
        yield core
        if not offset:  # The base64 command wraps its output into lines.
            yield from (core[at : at + _BASE64_LINE] for at in range(0, len(core), _BASE64_LINE))


def _unit(backslashes: int, char: str) -> str:
    """A pattern for a character and the literal backslashes before it.

    Literal and escaping backslashes are matched together, because separate patterns for them would backtrack.
    """
    most = (backslashes + 1) * _MAX_BACKSLASHES * 2
    prefix = f"{_BACKSLASH}{{{backslashes},{most}}}"
    if not char:
        return prefix if backslashes else ""
    return prefix + (char if _PLAIN_RUN.fullmatch(char) else _escapes(char))


def _escapes(char: str) -> str:
    """A pattern for every escaped form of a character, without the leading backslashes."""
    code = ord(char)
    more = f"{_BACKSLASH}{{1,{_MAX_BACKSLASHES}}}"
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
    """Patterns for the character as shells, SQL, CSV, HTML forms and terminals write it."""
    forms = {"'": ["'\"'\"'", "'''", "''"], '"': ['""'], " ": ["+"], "\n": ["\r\n"]}.get(char, [])
    return [rf"\\{{0,{_MAX_BACKSLASHES * 2}}}".join(map(re.escape, form)) for form in forms]
