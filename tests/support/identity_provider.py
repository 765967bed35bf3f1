"""A small OpenID provider on a thread, which can be made to misbehave."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from joserfc import jwk, jws, jwt

CLIENT_ID = "steadybeat"
CLIENT_SECRET = "s3cret+of/the:client%41"
GROUPS = {
    "platform": "admin",
    "cn=Support Staff,ou=groups,dc=example": ["viewer:finance", "operator:support", "group:refunds"],
    "urn:example:/all staff": ["viewer", "viewer:support"],
}


def options_for(issuer, console_url="http://localhost"):
    return {
        "STEADYBEAT_CONSOLE_URL": console_url,
        "STEADYBEAT_SSO_ISSUER": issuer,
        "STEADYBEAT_SSO_CLIENT_ID": CLIENT_ID,
        "STEADYBEAT_SSO_CLIENT_SECRET": CLIENT_SECRET,
        "STEADYBEAT_SSO_GROUPS": json.dumps(GROUPS),
    }


@cache
def key(name):
    return jwk.RSAKey.generate_key(2048, {"kid": name})


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def signed(claims, by="first", **header):
    registry = jws.JWSRegistry(strict_check_header=False)
    vars(registry)["max_header_length"] = 10_000
    return jwt.encode({"alg": "RS256", "kid": by, **header}, claims, key(by), registry=registry)


class Provider:
    """`answers` replaces a path's answer by a status and a body, or by a function of the request's handler."""

    def __init__(self, issuer):
        self.issuer = issuer
        self.sign = signed
        self.keys = [key("first").as_dict(private=False)]
        self.metadata = {"issuer": issuer, "jwks_uri": f"{issuer}/keys"}
        self.metadata |= {f"{name}_endpoint": f"{issuer}/{name}" for name in ("authorization", "token", "userinfo")}
        self.userinfo = {}
        self.answers = {}
        self.secrets = [CLIENT_SECRET]
        self._grants = {}

    def authorize(self, url, **claims):
        """What the browser brings back from `url`. A claim of None is left out."""
        asked = dict(parse_qsl(urlsplit(url).query))
        assert url.startswith(f"{self.issuer}/authorization?")
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        now = int(time.time())
        usual = {"iss": self.issuer, "aud": asked["client_id"], "iat": now, "exp": now + 300, "nonce": asked["nonce"]}
        usual |= {"sub": "1", "preferred_username": "ann", "groups": ["platform"]}
        self.secrets.append(code := secrets.token_hex())
        self._grants[code] = asked, {name: value for name, value in (usual | claims).items() if value is not None}
        return {"code": code, "state": asked["state"]}

    def answer(self, request):
        match request.path:
            case "/.well-known/openid-configuration":
                return 200, self.metadata
            case "/keys":
                return 200, {"keys": self.keys}
            case "/userinfo" if request.headers["Authorization"].removeprefix("Bearer ") in self.secrets:
                return 200, {"sub": "1", **self.userinfo}
            case "/token":
                return self._tokens(request)
        return 404, {}

    def _tokens(self, request):
        login = [request.form.get("client_id"), request.form.get("client_secret")]
        if "client_secret_basic" in self.metadata.get("token_endpoint_auth_methods_supported", "client_secret_basic"):
            login = map(unquote, base64.b64decode(request.headers["Authorization"][6:]).decode().split(":"))
        if list(login) != [CLIENT_ID, CLIENT_SECRET]:
            return 401, {"error": "invalid_client"}
        asked, claims = self._grants.pop(request.form["code"], ({}, {}))
        challenge = encoded(hashlib.sha256(request.form["code_verifier"].encode()).digest())
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge, request.form["redirect_uri"]):
            return 400, {"error": "invalid_grant", "error_description": request.form["code"]}
        tokens = {"access_token": secrets.token_hex(), "id_token": self.sign(claims)}
        self.secrets += [request.form["code_verifier"], *filter(None, tokens.values())]
        return 200, {"token_type": "Bearer", **{name: value for name, value in tokens.items() if value}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        answer = self.server.provider.answers.get(self.path, self.server.provider.answer)
        with suppress(ConnectionError):
            status, body = answer(self) if callable(answer) else answer
            self.send_response(status)
            self.send_header("Location", "/keys")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def running():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.provider = Provider(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.provider
        server.shutdown()
