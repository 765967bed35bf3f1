"""Secrets in settings: `${secret:NAME}` references, and hiding their values in whatever a run leaves behind."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

MASK = "********"
SECRET_TYPES = (SecretStr, SecretBytes, Secret)
REFERENCE = re.compile(r"\$\{secret:([A-Za-z0-9_]+)\}")
# Not the shell's ${secret:-default} or ${secret:0:4}.
_MEANT_AS_REFERENCE = re.compile(r"\$\{ *secrets?: *[A-Za-z][^{}\n]{0,100}\}", re.IGNORECASE)
_SHORTEST_TELLING = 8
"""A shorter piece of a secret, or a shorter guess at one, would match innocent text everywhere."""


class MissingSecretError(LookupError):
    pass


class PossibleSecret(SecretStr):
    """Never shown, like a header's value. It is masked only if it is long enough: it may well be "1"."""


class Masker:
    """Replaces known secret values in text."""

    def __init__(self) -> None:
        self._spellings: list[str] = []
        self._referenced: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def __call__(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    @property
    def longest(self) -> int:
        """How much of a stream's end to hold back, lest a secret be cut in two."""
        return len(self._spellings[0]) if self._spellings else 0

    def add(self, secret: str) -> None:
        # Errors show values quoted or escaped, and a command's output arrives a line at a time.
        escaped = {
            repr(secret)[1:-1],
            json.dumps(secret)[1:-1],
            quote(secret),
            quote(secret, safe=""),
            quote_plus(secret),
        }
        lines = {line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_TELLING}
        spellings = {*self._spellings, secret, secret.strip(), *escaped, *lines}
        self._spellings = sorted((text for text in spellings if text.strip()), key=len, reverse=True)

    def add_referenced(self, reference: str, secret: str) -> None:
        self.add(secret)
        if len(secret.strip()) >= _SHORTEST_TELLING:
            self._referenced[reference] = json.dumps(secret.strip(), ensure_ascii=False)[1:-1]

    def reference_revealed_by(self, json_text: str) -> str | None:
        return next((reference for reference, secret in self._referenced.items() if secret in json_text), None)

    def add_possible(self, text: str) -> None:
        # The last word is the token in "Bearer TOKEN".
        for candidate in (text.strip(), *text.split()[-1:]):
            if len(candidate) >= _SHORTEST_TELLING:
                self.add(candidate)

    def add_secret_fields(self, settings: Any) -> None:
        """Learn the value of every field of a secret type in validated settings."""
        if isinstance(settings, PossibleSecret):
            self.add_possible(settings.get_secret_value())
        elif isinstance(settings, SECRET_TYPES):
            value = settings.get_secret_value()
            self.add(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))
        elif isinstance(settings, BaseModel):
            self.add_secret_fields(vars(settings))
        elif is_dataclass(settings):
            self.add_secret_fields([getattr(settings, field.name, None) for field in fields(settings)])
        elif isinstance(settings, dict | list | tuple | set | frozenset):
            for item in settings.values() if isinstance(settings, dict) else settings:
                self.add_secret_fields(item)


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


def resolve_secrets(settings: Any, mask: Masker) -> Any:
    """The settings with each reference replaced by its value from this process's environment."""

    def value_of(reference: re.Match[str]) -> str:
        variable = f"STEADYBEAT_SECRET_{reference[1]}"
        if reference[1] == "KEY":
            raise MissingSecretError(f"{variable} signs the console's sessions; give the job's secret another name")
        if variable not in os.environ:
            raise MissingSecretError(f"the settings refer to {reference[0]}, but {variable} is not set on this worker")
        mask.add_referenced(reference[0], os.environ[variable])
        return os.environ[variable]

    return _with_texts_changed(settings, lambda text: REFERENCE.sub(value_of, text))


def _with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts_changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
