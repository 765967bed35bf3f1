"""Talks to the provider: the authorization code flow, with PKCE.

Nothing is cached. Logins are rare, so new keys and a recovery count at once, and no browser is sent to a provider
that is down.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote

import requests
import urllib3
from authlib.integrations.requests_client import OAuth2Session

from steadybeat.access.sso import id_token, time_limit
from steadybeat.access.sso.claims import Person
from steadybeat.access.sso.errors import InvalidLoginError, ProviderError
from steadybeat.config.sso import Options, is_safe_url

_ANSWER_LIMIT = 2**20


class Attempt(NamedTuple):
    """What ties the provider's answer to one login in one browser."""

    redirect_uri: str
    state: str
    nonce: str
    code_verifier: str


def check(options: Options) -> None:
    """Raises ProviderError unless the provider is there, and has keys."""
    time_limit.call(lambda: _Provider(options).keys())


def authorization_url(options: Options, attempt: Attempt) -> str:
    return time_limit.call(lambda: _Provider(options).authorization_url(attempt))


def identify(options: Options, attempt: Attempt, code: str) -> Person:
    """Raises ProviderError or InvalidLoginError."""
    return time_limit.call(lambda: _Provider(options).identify(attempt, code))


def error_code(value: Any) -> str:
    """Only a code is repeated. The description beside it is free text, which may quote what was sent."""
    return value if isinstance(value, str) and re.fullmatch(r"[a-z_]{1,40}", value) else "an unknown error"


class _Provider:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._deadline = time.monotonic() + time_limit.SECONDS
        address = f"{options.issuer.removesuffix('/')}/.well-known/openid-configuration"
        self._metadata = self._get("discovery document", address)
        if (issuer := self._metadata.get("issuer")) != options.issuer:
            raise ProviderError(f"it calls itself {issuer!r:.200}, and STEADYBEAT_SSO_ISSUER must be exactly that")

    def authorization_url(self, attempt: Attempt) -> str:
        endpoint = self._endpoint("authorization_endpoint")
        with _failures("authorization endpoint"), self._client(attempt) as client:
            url, _state = client.create_authorization_url(
                endpoint, state=attempt.state, nonce=attempt.nonce, code_verifier=attempt.code_verifier
            )
        return str(url)

    def identify(self, attempt: Attempt, code: str) -> Person:
        tokens = self._redeem(attempt, code)
        if not all(tokens.get(name) and isinstance(tokens[name], str) for name in ("id_token", "access_token")):
            raise InvalidLoginError("the provider sent no ID token, or no access token")
        claims = id_token.verify(
            tokens["id_token"], self.keys(), self._options, nonce=attempt.nonce, access_token=tokens["access_token"]
        )
        person = Person.from_claims(claims, self._options.groups_claim)
        if person.is_complete or not self._metadata.get("userinfo_endpoint"):
            return person
        more = self._get("userinfo endpoint", self._endpoint("userinfo_endpoint"), bearer=tokens["access_token"])
        if more.get("sub") != person.subject:
            raise InvalidLoginError("the userinfo is about another subject than the ID token")
        if person.groups is not None:
            return Person.from_claims(more | claims, self._options.groups_claim)
        # The ID token may have the object that the groups are nested in, without them.
        return Person.from_claims(claims | more | {"iss": person.issuer}, self._options.groups_claim)

    def keys(self) -> list[Any]:
        keys = self._get("key set", self._endpoint("jwks_uri")).get("keys")
        if not (keys and isinstance(keys, list)):
            raise ProviderError("its key set has no keys")
        return keys

    def _redeem(self, attempt: Attempt, code: str) -> dict[str, Any]:
        endpoint = self._endpoint("token_endpoint")
        methods = str(self._metadata.get("token_endpoint_auth_methods_supported"))
        is_posted = "client_secret_post" in methods and "client_secret_basic" not in methods
        # RFC 6749 has both parts percent-encoded, which only newer releases of Authlib do.
        basic = quote(self._options.client_id, safe=""), quote(self._options.client_secret, safe="")
        with _failures("token endpoint"), self._client(attempt) as client:
            client.hooks["response"].append(self._read)
            auth = client.client_auth("client_secret_post") if is_posted else basic
            try:
                return dict(
                    client.fetch_token(
                        endpoint,
                        grant_type="authorization_code",
                        code=code,
                        code_verifier=attempt.code_verifier,
                        auth=auth,
                        **self._limits(),
                    )
                )
            except client.oauth_error_class as error:
                if error.error == "invalid_grant":
                    raise InvalidLoginError("the provider did not accept the code (invalid_grant)") from None
                advice = "check STEADYBEAT_SSO_CLIENT_ID and STEADYBEAT_SSO_CLIENT_SECRET"
                raise ProviderError(f"it refused this console with {error_code(error.error)}; {advice}") from None

    def _client(self, attempt: Attempt) -> Any:
        return OAuth2Session(
            self._options.client_id,
            self._options.client_secret,
            scope=" ".join(self._options.scopes),
            redirect_uri=attempt.redirect_uri,
            code_challenge_method="S256",
        )

    def _endpoint(self, name: str) -> str:
        url = self._metadata.get(name)
        if not (isinstance(url, str) and is_safe_url(url)):
            raise ProviderError(f"its discovery document has no https address as {name}")
        return url

    def _get(self, what: str, url: str, bearer: str = "") -> dict[str, Any]:
        headers = {"Accept": "application/json"} | ({"Authorization": f"Bearer {bearer}"} if bearer else {})
        with _failures(what):
            response = requests.get(url, headers=headers, hooks={"response": self._read}, **self._limits())
            if response.status_code != 200:
                raise requests.HTTPError(response=response)
            return {**response.json()}

    def _limits(self) -> dict[str, Any]:
        # A redirect could lead away from https.
        return {"timeout": time_limit.SECONDS, "allow_redirects": False, "stream": True}

    def _read(self, response: requests.Response, **_options: Any) -> None:
        """Reads the body within bounds, so that a thread which nobody waits for any more also ends."""
        body = b""
        with response.raw as raw:
            while chunk := raw.read1(65_536, decode_content=True):
                body += chunk
                if time.monotonic() > self._deadline:
                    raise requests.Timeout
                if len(body) > _ANSWER_LIMIT:
                    raise ValueError
        vars(response).update(_content=body, _content_consumed=True)


@contextmanager
def _failures(what: str) -> Iterator[None]:
    """The libraries' own messages are left out, since some quote a header or a body."""
    try:
        yield
    except (InvalidLoginError, ProviderError):
        raise
    except requests.HTTPError as error:
        raise ProviderError(f"its {what} answered with status {error.response.status_code}") from None
    except requests.exceptions.SSLError:
        raise ProviderError(f"TLS to its {what} failed; is its certificate from a trusted CA?") from None
    except (requests.Timeout, urllib3.exceptions.TimeoutError):
        raise ProviderError(f"its {what} did not answer in time") from None
    except (requests.ConnectionError, urllib3.exceptions.HTTPError):
        raise ProviderError(f"its {what} cannot be reached") from None
    except Exception as error:  # Nonsense makes Authlib raise errors of any kind.
        raise ProviderError(f"its {what} gave no usable answer ({type(error).__name__})") from None
