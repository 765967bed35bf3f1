"""Checks the set-up of single sign-on at start-up, without asking the provider."""

from importlib import import_module

from steadybeat.access.sso import mapping
from steadybeat.config import ConfigError, mode, sso


def check() -> None:
    """Raises ConfigError. Only for the processes that log people in: the others need no secret and no Authlib."""
    if not mode.is_standalone():
        return
    if not sso.allows_passwords() and not sso.given_options():
        raise ConfigError("STEADYBEAT_PASSWORD_LOGIN is off and STEADYBEAT_SSO_ISSUER is unset, so nobody could log in")
    if sso.given_options():
        mapping.parse(sso.options().groups)
        try:
            import_module("authlib.integrations.requests_client")
        except ImportError as error:
            raise ConfigError(f'single sign-on needs an extra: pip install "steadybeat[sso]" ({error})') from None
