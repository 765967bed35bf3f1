"""Secrets in settings: `${secret:NAME}` references, and hiding their values in whatever a run leaves behind."""

import json
import os
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from steadybeat.executors.secret_patterns import Spelling, byte_forms, encodings_of, spelling_of

MASK = "********"
SECRET_TYPES = (SecretStr, SecretBytes, Secret)
REFERENCE = re.compile(r"\$\{secret:([A-Za-z0-9_]+)\}")
# Not the shell's ${secret:-default} or ${secret:0:4}.
_MEANT_AS_REFERENCE = re.compile(r"\$\{ *secrets?: *[A-Za-z][^{}\n]{0,100}\}", re.IGNORECASE)
_SHORTEST_TELLING = 8
"""A shorter piece of a secret, or a shorter guess at one, would match innocent text everywhere."""
_SHORTEST_MIXED = 6
_SHORTEST_WORD = 3
_BASIC_LOGIN = re.compile(r"(?<=Basic )[A-Za-z0-9+/]+={0,2}")
# pprint cuts a long text after a space or a line break, and starts a new line with each further piece.
_LITERAL = r"""(?:'(?:[^'\\\n]|\\.){1,500}'|"(?:[^"\\\n]|\\.){1,500}")"""
_WRAPPED_PIECE = re.compile(rf"^( +)({_LITERAL})|(?<=[ (\[{{])({_LITERAL})$", re.MULTILINE)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class MissingSecretError(LookupError):
    pass


class PossibleSecret(SecretStr):
    """Never shown, like a header's value. It is masked only if it is long enough: it may well be "1"."""


class Masker:
    """Knows a run's secrets, and replaces their values in text."""

    def __init__(self) -> None:
        self.templates: dict[str, str] = {}
        """The texts in which references were resolved, as they were written, by their dotted paths."""
        self._secrets: set[str] = set()
        self._spellings: list[Spelling] = []
        self._names: dict[str, str] = {}
        self._phrases: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def __call__(self, text: str) -> str:
        if self._spellings and "Basic " in text:
            text = _BASIC_LOGIN.sub(self._masked_login, text)
        for spelling in self._spellings:
            if spelling.anchor in text:
                text = spelling.replaced(text, MASK)
        return _WRAPPED_PIECE.sub(self._masked_piece, text) if self._phrases else text

    @property
    def longest(self) -> int:
        """How much of a stream's end to hold back, lest a secret be cut in two."""
        return max((spelling.longest for spelling in self._spellings), default=0)

    def add(self, secret: str, name: str = "") -> None:
        """With a name, `reference_revealed_by` looks for it too."""
        if not (bare := secret.strip()):
            return
        if name:
            self._names.setdefault(bare, name)
        if secret in self._secrets:
            return
        self._secrets = {*self._secrets, secret}
        if " " in bare:
            self._phrases = [*self._phrases, " ".join(["", *bare.replace("\\", "").split(), ""])]
        # A command's output arrives a line at a time.
        lines = {line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_TELLING}
        spellings = {*self._spellings, *map(spelling_of, {secret, bare, *lines}), *encodings_of(bare)}
        self._spellings = sorted(spellings, key=lambda spelling: (-len(spelling.text), spelling.text))

    def reference_revealed_by(self, json_text: str) -> str | None:
        """The reference or the setting whose value is in this JSON document."""
        return next((name for secret, name in self._names.items() if _reveals(json_text, secret)), None)

    def _masked_login(self, match: re.Match[str]) -> str:
        # A short password has too few characters of base64 to be found by them.
        with suppress(ValueError):
            login = b64decode(match[0])
            if any(form in login for secret in self._secrets for form in byte_forms(secret.strip())):
                return MASK
        return match[0]

    def _masked_piece(self, match: re.Match[str]) -> str:
        words = " ".join((match[2] or match[3])[1:-1].replace("\\n", " ").replace("\\", "").split())
        is_secret = len(words) >= _SHORTEST_TELLING and any(f" {words} " in phrase for phrase in self._phrases)
        return f"{match[1] or ''}'{MASK}'" if is_secret else match[0]

    def add_possible(self, text: str) -> None:
        # The last word is the token in "Bearer TOKEN".
        for candidate in (text.strip(), *text.split()[-1:]):
            if len(candidate) >= _SHORTEST_TELLING:
                self.add(candidate)

    def add_secret_fields(self, settings: Any, path: str = "settings") -> None:
        """Learn the value of every field of a secret type in validated settings."""
        if isinstance(settings, PossibleSecret):
            self.add_possible(settings.get_secret_value())
        elif isinstance(settings, SECRET_TYPES):
            value = settings.get_secret_value()
            self.add(value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value), path)
        elif isinstance(settings, BaseModel):
            self.add_secret_fields(vars(settings), path)
        elif is_dataclass(settings):
            self.add_secret_fields(
                {field.name: getattr(settings, field.name, None) for field in fields(settings)}, path
            )
        elif isinstance(settings, dict | list | tuple | set | frozenset):
            for key, item in settings.items() if isinstance(settings, dict) else enumerate(settings):
                self.add_secret_fields(item, f"{path}.{key}")


def _reveals(json_text: str, secret: str) -> bool:
    if any(encoding.is_in(json_text) for encoding in encodings_of(secret)):
        return True
    number = secret.lstrip("0") if secret.isdigit() else secret
    if number != secret and len(number) >= _SHORTEST_WORD and _reveals(json_text, number):
        return True
    spelling = spelling_of(secret)
    if not spelling.is_in(json_text):
        return False
    # The shorter a secret, the more of a text it has to be, or it would turn up by chance.
    is_mixed = not (secret.isalpha() or secret.isdigit())
    if len(secret) >= (_SHORTEST_MIXED if is_mixed else _SHORTEST_TELLING):
        return True
    for value in _scalars(json.loads(json_text)):
        if isinstance(value, str) and len(secret) >= _SHORTEST_WORD:
            if spelling.is_a_word_of(_UUID.sub("", value)):
                return True
        elif secret in (str(value).strip(), str(value).removesuffix(".0")):
            return True
    return False


def _scalars(value: Any) -> Iterator[str | float]:
    """The keys, texts and numbers in JSON data."""
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def refers_to_secret(settings: Any) -> bool:
    return REFERENCE.search(str(settings)) is not None


def malformed_references(settings: Any) -> list[str]:
    """What looks like a reference, but would reach the body as it is written."""
    return [text for text in _MEANT_AS_REFERENCE.findall(str(settings)) if not REFERENCE.fullmatch(text)]


def fields_with_references(value: Any, path: str = "settings") -> Iterator[str]:
    """The dotted path of each text that `resolve_secrets` would change."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from fields_with_references(item, f"{path}.{key}")
    elif isinstance(value, str) and REFERENCE.search(value):
        yield path


def secret_value(name: str) -> str:
    variable = f"STEADYBEAT_SECRET_{name}"
    if name == "KEY":
        raise MissingSecretError(f"{variable} signs the console's sessions; give the job's secret another name")
    if variable not in os.environ:
        raise MissingSecretError(f"the settings refer to ${{secret:{name}}}, but {variable} is not set on this worker")
    return os.environ[variable]


def resolve_secrets(settings: Any, mask: Masker, path: str = "settings") -> Any:
    """The settings with each reference replaced by its value from this process's environment."""
    if isinstance(settings, dict):
        return {key: resolve_secrets(item, mask, f"{path}.{key}") for key, item in settings.items()}
    if isinstance(settings, list):
        return [resolve_secrets(item, mask, f"{path}.{index}") for index, item in enumerate(settings)]
    if not (isinstance(settings, str) and REFERENCE.search(settings)):
        return settings
    mask.templates[path] = settings
    for reference in REFERENCE.finditer(settings):
        mask.add(secret_value(reference[1]), reference[0])
    return REFERENCE.sub(lambda reference: secret_value(reference[1]), settings)
