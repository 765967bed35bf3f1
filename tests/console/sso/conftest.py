import pytest

from tests.support import identity_provider
from tests.support.console import client_for


@pytest.fixture
def provider(db, monkeypatch, caplog):
    """The console of this process uses it. No secret that it has seen may reach the log."""
    caplog.set_level("DEBUG")
    with identity_provider.running() as provider:
        for name, value in identity_provider.options_for(provider.issuer).items():
            monkeypatch.setenv(name, value)
        yield provider
    logged = "\n".join(record.getMessage() for record in caplog.get_records("call"))
    assert not [secret for secret in provider.secrets if secret in logged]


@pytest.fixture
def sign_on(provider):
    """Logs in with those claims, and gives the callback's response. Its `client` is the browser."""

    def sign_on(client=None, *, next="/", **claims):
        client = client or client_for()
        start = client.get("/login/sso/", {"next": next})
        if start.status_code != 302:
            return start
        response = client.get("/login/sso/callback/", provider.authorize(start["Location"], **claims))
        assert not [secret for secret in provider.secrets if secret in response.content.decode()]
        return response

    return sign_on
