"""Finds the servers that settings name. An editor who could change one could have the secrets sent to their own."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from steadybeat.executors.jobs.restoring.values import Path, dotted, keys_in, leaves, words_of
from steadybeat.executors.registry import registry

_URL = re.compile(r"\s*([a-zA-Z][\w+.:-]{0,50})://([^/?#]*)")
_HOST_KEY = re.compile(r"(^|_)(host(_?name)?|server|proxy|proxies|broker|(sub)?domain)s?$")
_ADDRESS_KEY = re.compile(r"(^|_)(url|uri|endpoint|address(es)?|addr|ip)s?$")
_PROSE_KEY = re.compile(
    r"(^|_)(note|description|comment|remark|message|text|body|subject|title|summary|footer|greeting|reason|referer)s?$"
)
_READING = r"(runbook|playbook|doc|documentation|help|info|logo|icon|homepage|dashboard|unsubscribe)s?"
_LINK_KEY = re.compile(rf"^(link|wiki|ticket)s?$|(^|_){_READING}(_url|_link)?$")


class Known:
    """The servers that an executor's stored settings name. `path` is that of the values within the settings."""

    def __init__(self, executor: str, values: Iterable[Any], path: Path = ()) -> None:
        self._executor = executor
        self._path = path
        self._known = {(keys_in(at), server) for each in values for at, server in _named(executor, each, path)}
        # A link is taken to be for people to follow, unless links were all that the settings said of servers.
        self._links_count = bool(self._known) and all(_LINK_KEY.search(words_of(keys)) for keys, _ in self._known)

    def new_in(self, value: Any) -> list[Path]:
        """The places that name a server which was not named at that place before."""
        return [
            at
            for at, server in _named(self._executor, value, self._path)
            if (keys_in(at), server) not in self._known and (self._links_count or not _LINK_KEY.search(words_of(at)))
        ]


def _named(executor: str, value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    found = registry.find(executor)
    is_http = bool(found and found.__module__ == "steadybeat.executors.builtin.http")
    for at, text in leaves(value, path):
        # Of a request, only the URL and the header Host say where it goes.
        is_harmless = is_http and dotted(at).lower() not in ("url", "headers.host")
        if isinstance(text, str) and not is_harmless and not _PROSE_KEY.search(key := words_of(at)):
            yield from ((at, server.lower()) for server in _servers(key, text.strip()))


def _servers(key: str, text: str) -> Iterator[str]:
    if _URL.match(text):
        for url in filter(None, map(_URL.match, [text, *re.split(r"[\s,;]", text)[1:]])):
            # URL parsers disagree about what a backslash or a space does to the host.
            host = url[2] if re.search(r"[\\\s]", url[2]) else url[2].rpartition("@")[2]
            yield f"{url[1]}://{host}"
    elif _HOST_KEY.search(key) and text:
        yield text
    elif _ADDRESS_KEY.search(key):
        host = text.removeprefix("//").partition("/")[0]
        is_for_mail = "addr" in key and re.search(r"[@\s]", host)
        if re.search(r"[.:]", host) and not is_for_mail:
            yield host
