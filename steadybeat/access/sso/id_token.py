"""Verifies an ID token.

Authlib's own `parse_id_token` is not used, since what it checks depends on the release: older ones take the
algorithms from the provider, do not compare the audience, and let the token itself switch the nonce off.
"""

from contextlib import suppress
from typing import Any

from authlib.oidc.core import CodeIDToken
from joserfc import jwk, jws, jwt

from steadybeat.access.sso.errors import InvalidLoginError
from steadybeat.config.sso import Options

CLOCK_SKEW_SECONDS = 60
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]
"""Only those with a public key: not "none", and no HMAC, for which a public key could pass as the secret."""
_HEADER_LIMIT = 16_384


def verify(text: str, keys: list[Any], options: Options, *, nonce: str, access_token: str) -> dict[str, Any]:
    """Returns the claims. Raises InvalidLoginError."""
    token = _signed_by_one_of(keys, text)
    expected: Any = {
        "iss": {"essential": True, "value": options.issuer},
        "aud": {"essential": True, "value": options.client_id},
    }
    known = {"client_id": options.client_id, "nonce": nonce, "access_token": access_token}
    try:
        CodeIDToken(token.claims, token.header, expected, known).validate(leeway=CLOCK_SKEW_SECONDS)
    except Exception as error:  # Each release has its own classes, and a claim of an odd type raises yet others.
        raise InvalidLoginError(f"the ID token is not valid ({error})") from None
    if not (isinstance(subject := token.claims["sub"], str) and subject):
        raise InvalidLoginError("the ID token names no subject")
    return token.claims


def _signed_by_one_of(keys: list[Any], text: str) -> jwt.Token:
    registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
    vars(registry)["max_header_length"] = _HEADER_LIMIT  # The default has no room for a certificate.
    # Trying each key passes over those of an unknown type, and needs no key id in the token.
    for key in keys:
        with suppress(Exception):
            return jwt.decode(text, jwk.JWKRegistry.import_key(key), registry=registry)
    raise InvalidLoginError("the ID token has no signature by one of the provider's public keys")
