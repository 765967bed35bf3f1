"""Reads the option ALERT_URLS into named entries, without loading Apprise."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from steadybeat.config.options import ConfigError, raw_option

_NAME = r"[\w.-]{1,80}"
_ENTRY = re.compile(rf"(?:({_NAME})=)?(([A-Za-z0-9]{{1,32}})://.*)")
# A comma may also separate recipients inside a URL.
_SEPARATOR = re.compile(rf"[,;]*\s[\s,;]*|[,;]+(?=$|(?:{_NAME}=)?[A-Za-z0-9]+://)")


@dataclass(frozen=True)
class AlertUrl:
    name: str
    group: str
    url: str = field(repr=False)
    where: str
    """Identifies the entry in error messages, which must not show the URL because it is a secret."""


def alert_urls() -> list[AlertUrl]:
    """Raises ConfigError for an entry that is not a URL."""
    found: dict[str, AlertUrl] = {}
    for position, entry in enumerate(_entries(raw_option("ALERT_URLS") or ()), 1):
        where = f"STEADYBEAT_ALERT_URLS, entry {position}"
        if not (match := _ENTRY.fullmatch(entry)):
            raise ConfigError(f"{where}: not a URL; write scheme://... or name=scheme://..., and %20 for a space")
        group = match[1] or match[3].lower()
        name = group
        number = 1
        while name in found:
            number += 1
            name = f"{group}-{number}"
        found[name] = AlertUrl(name, group, match[2], where)
    return list(found.values())


def _entries(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{name}={url}" for name, urls in value.items() for url in _entries(urls))
    elif isinstance(value, list | tuple):
        yield from (entry for item in value for entry in _entries(item))
    else:
        yield from filter(None, _SEPARATOR.split(str(value or "")))
