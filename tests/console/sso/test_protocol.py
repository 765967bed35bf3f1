"""What the console takes as proof of a login, and how it fares with a provider that misbehaves."""

import hmac
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from joserfc import jwk, jwt

from steadybeat.access import accounts
from steadybeat.access.sso import time_limit
from tests.support import servers
from tests.support.console import PASSWORD, Page, account, client_for, quick_hashing
from tests.support.identity_provider import CLIENT_ID, encoded, key, signed
from tests.support.waiting import wait_for

DISCOVERY = "/.well-known/openid-configuration"
CALLBACK = "/login/sso/callback/"


def refusal(response, status=400):
    assert response.client.get("/").status_code == 302
    assert not accounts.users().exists()
    return Page(response, status).text


def begin(client, provider, next="/"):
    return provider.authorize(client.get("/login/sso/", {"next": next})["Location"])


def test_token_with_a_wrong_claim_is_refused(sign_on):
    now = int(time.time())
    for named, claims in [
        ("aud", {"aud": "other"}),
        ("aud", {"aud": "other", "azp": CLIENT_ID}),
        ("aud", {"aud": f"{CLIENT_ID}-2", "azp": CLIENT_ID}),
        ("aud", {"aud": [], "azp": CLIENT_ID}),
        ("azp", {"aud": [CLIENT_ID, "other"]}),
        ("azp", {"azp": "other"}),
        ("iss", {"iss": "https://other.example.test"}),
        ("iss", {"iss": None}),
        ("nonce", {"nonce": "other"}),
        ("nonce", {"nonce": None, "nonce_supported": False}),
        ("expired", {"exp": now - 100}),
        ("exp", {"exp": None}),
        ("exp", {"exp": "never"}),
        ("not valid", {"nbf": now + 600}),
        ("at_hash", {"at_hash": "other"}),
        ("sub", {"sub": None}),
        ("sub", {"sub": ""}),
        ("sub", {"sub": ["1"]}),
    ]:
        assert named in refusal(sign_on(**claims)).partition("The login did not succeed: the ID token")[2], claims
    assert sign_on(aud=[CLIENT_ID, "other"], azp=CLIENT_ID, iat=now + 20).status_code == 302


def test_token_without_the_providers_signature_is_refused(provider, sign_on):
    def with_header(alg, secret=None):
        def sign(claims):
            text = ".".join(encoded(json.dumps(part).encode()) for part in ({"alg": alg, "kid": "first"}, claims))
            return f"{text}.{encoded(hmac.digest(secret, text.encode(), 'sha256')) if secret else ''}"

        return sign

    provider.metadata["id_token_signing_alg_values_supported"] = ["none", "HS256", "RS256"]
    provider.keys.append({"kty": "oct", "k": encoded(b"s" * 32)})
    for provider.sign in [
        with_header("none"),
        with_header("HS256", key("first").as_pem(private=False)),
        with_header("HS256", b"s" * 32),
        lambda claims: signed(claims, "second", kid="first"),
        lambda claims: signed(claims, "second", jwk=key("second").as_dict(private=False)),
        lambda claims: "nonsense",
    ]:
        assert "no signature by one of the provider's public keys" in refusal(sign_on())
    provider.sign = lambda claims: None
    assert "sent no ID token" in refusal(sign_on())


def test_new_keys_count_at_once_and_withdrawn_ones_no_longer(provider, sign_on):
    assert sign_on().status_code == 302
    curve = jwk.ECKey.generate_key("P-256")
    provider.keys = [{"kty": "unheard of"}, key("second").as_dict(private=False), curve.as_dict(private=False)]
    assert sign_on().status_code == 400
    provider.sign = lambda claims: signed(claims, "second", x5c=["A" * 2000], own="header")
    assert sign_on().status_code == 302
    provider.sign = lambda claims: jwt.encode({"alg": "ES256"}, claims, curve)
    assert sign_on().status_code == 302


def test_answer_counts_only_once_and_in_the_browser_that_asked(provider, monkeypatch):
    client = client_for()
    answer, other = begin(client, provider), begin(client, provider)
    assert "began in another browser" in refusal(client_for().get(CALLBACK, answer))
    for state in ("", "other", "a;b\n\0é"):
        assert "began in another browser" in refusal(client.get(CALLBACK, answer | {"state": state}))
    assert "did not accept the code" in refusal(client.get(CALLBACK, answer | {"state": other["state"]}))
    assert "another issuer" in refusal(client.get(CALLBACK, begin(client, provider) | {"iss": "https://other.test"}))
    denied = begin(client, provider) | {"error": "access_denied", "error_description": "Call 555-0100"}
    assert "555" not in (page := client.get(CALLBACK, denied)).content.decode()
    assert "answered with access_denied" in refusal(page)

    late = begin(client, provider)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 1000)
        assert "took too long" in refusal(client.get(CALLBACK, late))

    assert client.get(CALLBACK, answer := begin(client, provider)).status_code == 302
    client.post("/logout/")
    assert client.get(CALLBACK, answer).status_code == 400


def test_logins_from_two_tabs_both_go_on(provider):
    client = client_for()
    answers = [begin(client, provider, page) for page in ("/jobs/?q=a b", "/runs/")]
    assert [client.get(CALLBACK, answer)["Location"] for answer in answers] == ["/jobs/?q=a%20b", "/runs/"]
    assert client.get("/").status_code == 200


def test_abandoned_logins_do_not_fill_the_cookie_header(provider):
    client = client_for()
    for _ in range(50):
        answer = begin(client, provider, "/runs/")
        client.cookies = type(client.cookies)({name: each.value for name, each in client.cookies.items() if each.value})
    assert len(client.cookies.output(attrs=[], header="")) < 4000
    assert client.get(CALLBACK, answer)["Location"] == "/runs/"


def test_client_secret_is_posted_to_a_provider_that_takes_it_only_so(provider, sign_on, monkeypatch):
    provider.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    assert sign_on().status_code == 302
    monkeypatch.setenv("STEADYBEAT_SSO_CLIENT_SECRET", "wrong")
    assert "invalid_client; check STEADYBEAT_SSO_CLIENT_ID and" in Page(sign_on(), 503).text


def test_discovery_must_name_our_issuer_and_https_endpoints(provider, sign_on):
    usual = provider.metadata
    provider.metadata = usual | {"issuer": f"{provider.issuer}/"}
    assert f"calls itself '{provider.issuer}/'" in refusal(sign_on(), 503)
    for name in ("authorization_endpoint", "token_endpoint", "jwks_uri", "userinfo_endpoint"):
        for url in (provider.issuer.replace("http", "ftp"), None if name != "userinfo_endpoint" else 7):
            provider.metadata = usual | {name: url}
            assert f"no https address as {name}" in refusal(sign_on(groups=None), 503)


@pytest.mark.parametrize("path", [DISCOVERY, "/token", "/keys", "/userinfo"])
def test_nonsense_gives_a_clear_page_until_the_provider_recovers(provider, sign_on, path):
    for provider.answers[path] in [(502, b"<h1>"), (200, b"<h1>"), (200, [1]), (302, b""), (200, b" " * 2**21 + b"{}")]:
        assert "The identity provider is not available: its " in refusal(sign_on(groups=None), 503)
    provider.answers.clear()
    assert sign_on().status_code == 302


def test_provider_that_is_down_leaves_the_password_form(provider, sign_on, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_SSO_ISSUER", f"http://127.0.0.1:{servers.free_port()}")
    page = Page(sign_on(next="/runs/"), 503)
    assert "discovery document cannot be reached" in page.text
    with quick_hashing():
        account("bob", "viewer")
        assert client_for().post("/login/", page.form | {"username": "bob", "password": PASSWORD}).url == "/runs/"


def test_slow_provider_holds_only_two_threads_and_not_for_long(provider, sign_on, monkeypatch):
    asked, hung_up = [], []

    def trickle(request):
        asked.append(request)
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        try:
            while not threading.Event().wait(0.05):
                request.wfile.write(b" ")
        finally:
            hung_up.append(request)

    provider.answers[DISCOVERY] = trickle
    with monkeypatch.context() as patch, ThreadPoolExecutor() as threads:
        patch.setattr(time_limit, "SECONDS", 2)
        patch.setattr(time_limit, "SLOW_SECONDS", 0.1)
        stuck = [threads.submit(sign_on) for _ in range(2)]
        wait_for(lambda: len(asked) == 2)
        assert "slow to answer other logins" in Page(sign_on(), 503).text
        assert all("did not answer" in Page(each.result(), 503).text for each in stuck)
    wait_for(lambda: len(hung_up) == 2)
    provider.answers.clear()
    assert sign_on().status_code == 302
