"""Checks single sign-on. Says nothing unless one of its options is set."""

from collections.abc import Iterator

from django.urls import reverse

from steadybeat.access.sso.errors import ProviderError
from steadybeat.cli.checks import Finding
from steadybeat.config import mode, raw_option, sso, text_option, web


def findings() -> Iterator[Finding]:
    """The options must have passed their check."""
    if not mode.is_standalone():
        given = sso.given_options() + ([] if raw_option("PASSWORD_LOGIN") is None else ["STEADYBEAT_PASSWORD_LOGIN"])
        if given:
            yield Finding("warning", f"a Django project keeps its own login, so these do nothing: {', '.join(given)}")
    elif sso.is_enabled():
        yield from _provider()


def teams_of_groups() -> Iterator[Finding]:
    """Needs the database too."""
    from steadybeat.access import teams
    from steadybeat.access.sso import mapping

    entries = mapping.parse(sso.options().groups) if sso.is_enabled() else {}
    for group in entries:
        for text in teams.warnings([team for team in mapping.rights_of([group], entries).roles if team]):
            yield Finding("warning", f'STEADYBEAT_SSO_GROUPS, group "{group}": {text}')


def _provider() -> Iterator[Finding]:
    from steadybeat.access.sso import provider  # It needs the extra.

    options = sso.options()
    try:
        provider.check(options)
    except ProviderError as error:  # Only a warning, since all else works without it.
        yield Finding("warning", f"nobody can log in through {options.issuer}: {error}")
    else:
        callback = web.public_address().origin + reverse("steadybeat-sso-callback")
        yield Finding("ok", f"{options.issuer} answers; it must allow the redirect URI {callback}")
    if text_option("FLOWER_URL") and not sso.flower_shares_session():
        advice = "give STEADYBEAT_FLOWER_URL the scheme and the host name of STEADYBEAT_CONSOLE_URL"
        yield Finding("warning", f"single sign-on does not reach Flower; {advice}")
