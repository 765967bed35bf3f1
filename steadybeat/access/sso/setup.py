"""Checks the set-up of single sign-on at start-up, without asking the provider."""

from importlib import import_module

from steadybeat.access.sso import mapping
from steadybeat.config import ConfigError, mode, sso


def check(*, needs_secret: bool = True) -> None:
    """Raises ConfigError. Beat and workers log nobody in, and so need neither the options nor Authlib."""
    if not mode.is_standalone():
        return
    if not sso.allows_passwords() and not sso.given_options():
        raise ConfigError("STEADYBEAT_PASSWORD_LOGIN is off and STEADYBEAT_SSO_ISSUER is unset, so nobody could log in")
    if sso.given_options():
        mapping.parse(sso.options(needs_secret=needs_secret).groups)
        try:
            import_module("authlib.integrations.requests_client")
        except ImportError as error:
            raise ConfigError(f'single sign-on needs an extra: pip install "steadybeat[sso]" ({error})') from None


def check_for_flower() -> None:
    """Flower only reads the console's sessions, so the issuer is enough. If it has more, that must be right."""
    if sso.is_enabled() and len(sso.given_options()) == 1:
        sso.checked_issuer()
    else:
        check(needs_secret=False)
