"""The options of single sign-on. They apply only to the standalone app; a host project keeps its own login."""

import ipaddress
import re
from dataclasses import dataclass, field
from datetime import timedelta
from urllib.parse import urlsplit

from steadybeat.config import mode, web
from steadybeat.config.options import PREFIX, ConfigError, flag_option, number_option, raw_option, text_option

USER_PREFIX = "sso:"
"""Starts the name of each user of the provider. No other user's name can have a colon."""
LONGEST_SESSION_MINUTES = 24 * 60
_REQUIRED = ("SSO_ISSUER", "SSO_CLIENT_ID", "SSO_CLIENT_SECRET", "SSO_GROUPS")
_OPTIONAL = ("SSO_SCOPES", "SSO_GROUPS_CLAIM", "SSO_SESSION_MINUTES")


@dataclass(frozen=True)
class Options:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    scopes: tuple[str, ...]
    groups_claim: str
    groups: str
    """As JSON, which `access.sso.mapping` reads."""
    session_life: timedelta


def is_enabled() -> bool:
    return mode.is_standalone() and bool(text_option("SSO_ISSUER"))


def allows_passwords() -> bool:
    """Always true in a host project, where the option does not apply."""
    return not mode.is_standalone() or flag_option("PASSWORD_LOGIN", default=True)


def is_sso_user(name: str) -> bool:
    """Whether the provider decides this user's roles and groups. Such a user has no password."""
    return mode.is_standalone() and name.startswith(USER_PREFIX)


def given_options() -> list[str]:
    return [PREFIX + name for name in (*_REQUIRED, *_OPTIONAL) if raw_option(name) is not None]


def options(*, needs_secret: bool = True) -> Options:
    """Raises ConfigError unless single sign-on is fully configured."""
    required = [name for name in (*_REQUIRED, "CONSOLE_URL") if needs_secret or name != "SSO_CLIENT_SECRET"]
    if missing := [PREFIX + name for name in required if not text_option(name)]:
        raise ConfigError(f"single sign-on also needs {', '.join(missing)}")
    minutes = number_option("SSO_SESSION_MINUTES", 60, least=1)
    if minutes > LONGEST_SESSION_MINUTES:
        raise ConfigError(f"STEADYBEAT_SSO_SESSION_MINUTES is {minutes:g}; use at most {LONGEST_SESSION_MINUTES}")
    scopes = text_option("SSO_SCOPES", "profile email").replace(",", " ").split()
    return Options(
        issuer=checked_issuer(),
        client_id=text_option("SSO_CLIENT_ID"),
        client_secret=text_option("SSO_CLIENT_SECRET"),
        scopes=tuple(dict.fromkeys(["openid", *scopes])),
        groups_claim=text_option("SSO_GROUPS_CLAIM", "groups"),
        groups=text_option("SSO_GROUPS"),
        session_life=timedelta(minutes=minutes),
    )


def checked_issuer() -> str:
    """Raises ConfigError unless both the provider's address and the console's are fit for a login."""
    issuer = text_option("SSO_ISSUER")
    if not is_safe_url(issuer) or re.search(r"[?#]|/\.well-known/", issuer):
        raise ConfigError(
            "STEADYBEAT_SSO_ISSUER must be like https://login.example.com/realms/staff, without a login, a query or "
            "/.well-known/ in it; http is only for localhost"
        )
    if not is_safe_url(web.public_address().origin):
        raise ConfigError("with single sign-on, STEADYBEAT_CONSOLE_URL must be https; http is only for localhost")
    return issuer


def is_safe_url(url: str) -> bool:
    """Whether what is sent there is encrypted, or stays on the machine."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or re.search(r"[@\\]", parts.netloc) or re.search(r"[^!-~]", url):
            return False
        if parts.scheme != "http":
            return parts.scheme == "https"
        return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        return False


def flower_shares_session() -> bool:
    """Whether a browser sends the console's session cookie to Flower, as it does to every port of a host."""
    console = web.public_address()
    try:
        flower = urlsplit(text_option("FLOWER_URL"))
    except ValueError:
        return False
    schemes = ("https",) if console.is_secure else ("http", "https")
    return flower.scheme in schemes and flower.hostname == console.host.strip("[]")
