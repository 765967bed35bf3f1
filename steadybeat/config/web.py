"""How the standalone console is reached, its languages, and the key that signs its sessions."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from django.utils.translation import to_language

from steadybeat.config import servers
from steadybeat.config.options import ConfigError, list_option, number_option, text_option

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
SHORTEST_KEY = 32
_URL = re.compile(r"(?P<origin>https?://(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(?::\d{1,5})?)(?P<path>(?:/[\w.~-]+)*)/?")


class PublicAddress(NamedTuple):
    origin: str = ""
    host: str = ""
    path: str = ""
    """Empty, or with a leading slash and no trailing one."""

    @property
    def is_secure(self) -> bool:
        return self.origin.startswith("https:")


def public_address() -> PublicAddress:
    if not (url := text_option("CONSOLE_URL")):
        return PublicAddress()
    if not (parts := _URL.fullmatch(url)):
        raise ConfigError("STEADYBEAT_CONSOLE_URL must be like https://jobs.example.com, without a login in it")
    # Normalized as a browser does for its Origin header.
    origin = parts["origin"].lower().removesuffix(":443" if url.startswith("https:") else ":80")
    return PublicAddress(origin, parts["host"].lower(), parts["path"])


def allowed_hosts() -> list[str]:
    return [*LOOPBACK_NAMES, *filter(None, [public_address().host]), *list_option("ALLOWED_HOSTS")]


def languages(folders: list[str]) -> list[tuple[str, str]]:
    """The languages that have a message catalogue.

    In any other language, Django's own translations would appear as stray words in English pages.
    """
    catalogues = (path for folder in folders for path in Path(folder).glob("*/LC_MESSAGES/django.mo"))
    codes = {"en", *(to_language(path.parents[1].name) for path in catalogues)}
    return [(code, code) for code in sorted(codes)]


def metrics_job_limit() -> int:
    return int(number_option("METRICS_JOB_LIMIT", 500, least=0))


def flower_max_tasks() -> int:
    return int(number_option("FLOWER_MAX_TASKS", 10_000, least=1))


def proxy_count() -> int:
    """How many proxies add to X-Forwarded-For. The console does not serve TLS, so an https address implies one."""
    return int(number_option("PROXY_COUNT", int(public_address().is_secure), least=0))


@cache
def secret_key() -> str:
    if not (key := text_option("SECRET_KEY")):
        return _stored_key(servers.home() / "secret-key")
    if len(key) < SHORTEST_KEY:
        raise ConfigError(f"STEADYBEAT_SECRET_KEY is too short; use {SHORTEST_KEY} random characters or more")
    return key


def _stored_key(path: Path) -> str:
    try:
        if not path.exists():
            # Write a temporary file and link it atomically, so that processes that start together get the same key.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(48))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        key = path.read_text().strip()
    except OSError as error:
        raise ConfigError(f"cannot keep a secret key in {path}: {error.strerror}; set STEADYBEAT_SECRET_KEY") from None
    if len(key) < SHORTEST_KEY:
        raise ConfigError(f"the secret key in {path} is damaged; delete the file to get a new one")
    return key
