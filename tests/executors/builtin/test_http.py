"""The `http` executor, against loopback servers of the tests' own. Nothing here connects to any other address."""

import gzip
import json
import ssl
import subprocess
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

import pytest

from steadybeat.executors.builtin import Http, http_client
from tests.support.bodies_in_process import Notes, execute
from tests.support.waiting import wait_for

BOMB = gzip.compress(b"0" * 50_000_000, 1)


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/trickle":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
            while True:
                self.wfile.write(b".")
                time.sleep(0.02)
        body = {"/bomb": BOMB, "/headers": str(self.headers).encode()}.get(url.path, self.body)
        self.send_response(int(query.get("status", 200)))
        self.send_header("Content-Length", str(len(body) + (url.path == "/short")))
        self.send_header("Location", query.get("to", self.path))
        if body is BOMB:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@contextmanager
def serving(address, tls=None):
    with ThreadingHTTPServer((address, 0), Handler) as server:
        server.seen = []
        server.hung_up = threading.Event()
        server.url = f"http{'s' if tls else ''}://{address}:{server.server_port}"
        server.handle_error = lambda *_: server.hung_up.set()
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server():
    with serving("127.0.0.1") as server:
        yield server


@pytest.fixture
def other():
    with serving("127.0.0.2") as server:
        yield server


def http(url, notes=None, **settings):
    return execute(Http, {"url": url, **settings}, notes)


def test_the_request_is_as_the_settings_say(server):
    outcome = http(f"{server.url}/a b?c=ü", method="post", headers={"X-Version": 2}, body={"n": "12"})
    assert (outcome.status, outcome.output) == ("succeeded", {"status": 200, "body": {"n": "12"}})
    [plain] = server.seen
    assert (plain.command, plain.path) == ("POST", "/a%20b?c=%C3%BC")
    assert [plain.headers[name] for name in ("X-Version", "Content-Type")] == ["2", "application/json"]
    assert plain.headers["Idempotency-Key"] == "key"


@pytest.mark.parametrize(
    ("path", "settings", "ending"),
    [
        ("/?status=503", {}, "answered 503, not 2xx"),
        ("/?status=404", {"success_status": 404}, ""),
        ("/", {"success_status": [201, 202]}, "answered 200, not 201 or 202"),
        ("/", {"body": {"ok": True}, "success_field": "ok"}, ""),
        ("/?status=500", {"body": {"ok": True}, "success_field": "ok"}, "not 2xx"),
        ("/", {"body": {"a": [{"code": 0}]}, "success_field": "a.0.code", "success_value": 0}, ""),
        ("/", {"body": {"a": False}, "success_field": "a", "success_value": 0}, '"a" is false, not 0'),
        ("/", {"body": {"a": 1}, "success_field": "a.b"}, 'the response has no "a.b"'),
        ("/", {"body": "<html>", "success_field": "ok"}, "not JSON of at most 1 MB"),
        ("/short", {"body": "cut off"}, "1 more expected))"),
        ("/?status=307", {}, "more than 5 redirects"),
        ("/?status=307&to=file:///x", {}, "no http or https URL"),
        ("/?status=301&to=/", {}, "list it in success_status"),
        ("/?status=302&to=/", {"success_status": 302}, ""),
        ("/?status=303&to=/", {"body": "once"}, ""),
    ],
)
def test_success_is_by_status_and_field(server, path, settings, ending):
    outcome = http(server.url + path, method="POST", **settings)
    assert outcome.status == ("failed" if ending else "succeeded")
    assert outcome.reason.endswith(ending)


def test_a_huge_compressed_response_is_capped(server):
    tracemalloc.start()
    try:
        output = http(f"{server.url}/bomb").output
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert output == {"status": 200, "body": "0" * 65536, "truncated": True}
    assert peak < 10_000_000


def test_the_timeout_is_total_and_a_cancel_closes_the_connection(server, other):
    assert http(f"{server.url}/trickle", timeout=0.5).reason == f"GET {server.url} took longer than 0.5s"
    with ThreadPoolExecutor() as thread:
        running = thread.submit(http, f"{other.url}/trickle", notes := Notes())
        wait_for(lambda: other.seen)
        notes.cancelled = True
    assert running.result().reason.endswith("was abandoned")
    wait_for(other.hung_up.is_set)


def test_credentials_follow_a_redirect_only_to_the_same_server(server, other, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("default login ann password from-netrc")
    monkeypatch.setenv("HOME", str(tmp_path))
    onward = quote(f"/?status=307&to={other.url}")
    url = server.url.replace("//", "//ann:p%40ss@") + f"/?status=302&to={onward}"
    assert http(url, headers={"X-Key": "private"}).status == "succeeded"
    sent = [(request.headers["Authorization"], request.headers["X-Key"]) for request in server.seen + other.seen]
    assert sent == [("Basic YW5uOnBAc3M=", "private")] * 2 + [(None, None)]

    outcome = http(f"{server.url}/?status=307&to={other.url}", method="POST", body="private")
    assert "its body is not sent on to another server" in outcome.reason
    assert len(other.seen) == 1


def test_secrets_stay_out_of_notes_output_and_errors(server, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_SECRET_BROKEN", "hunter-one\nhunter-two" * 9)
    url = server.url.replace("//", "//ann:hunter-three@")
    outcomes = [
        http(f"{url}/headers?status=401", notes := Notes(), headers={"X-Token": "Token hunter-four"}),
        http(f"{url}/hunter-five?status=500", notes),
        http(url, notes, headers={"X-Token": "${secret:BROKEN}"}),
        http(url.replace("http", "ftp"), notes),
    ]
    assert [outcome.status for outcome in outcomes] == ["failed"] * 4
    assert "Authorization: Basic ********\nX-Token: ********" in outcomes[0].output["body"]
    assert "hunter" not in json.dumps([notes, [(one.output, one.reason, one.error) for one in outcomes]])


def test_certificates_are_verified(tmp_path, monkeypatch):
    key = tmp_path / "key"
    certificate = tmp_path / "certificate"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    arguments = [*options.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *arguments], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving("127.0.0.1", tls) as server, serving("127.0.0.2", tls) as misnamed:
        assert "CERTIFICATE_VERIFY_FAILED" in http(server.url).reason
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert http(server.url).status == "succeeded"
        assert "mismatch" in http(misnamed.url).reason


LINK_LOCAL = """169.254.0.1 169.254.255.255 fe80::1 FEBF::1 fe80::1%eth0 ::ffff:169.254.0.1 ::ffff:a9fe:1 ::169.254.0.1
64:ff9b::a9fe:1 2002:a9fe:1:: 2851995649 0xa9fe0001 0251.0376.0.1 169.254.1 fd00:ec2::254 100.100.100.200"""
ORDINARY = "169.253.255.255 169.255.0.0 127.0.0.1 10.0.0.1 :: ::1 fec0::1 ::ffff:10.0.0.1 2001:db8::a9fe:1 example.com"


def test_link_local_addresses_are_known_in_every_spelling():
    assert [host for host in LINK_LOCAL.split() if not http_client.is_link_local(host)] == []
    assert [host for host in ORDINARY.split() if http_client.is_link_local(host)] == []


def test_the_check_sees_what_a_name_or_a_redirect_leads_to(server, other, monkeypatch):
    monkeypatch.setattr(http_client, "is_link_local", lambda address: address == "127.0.0.1")
    by_name, by_number = (server.url.replace("127.0.0.1", host) for host in ("localhost", "2130706433"))
    for url in (server.url, by_name, by_number, f"{other.url}/?status=302&to={by_name}"):
        assert "was refused: 127.0.0.1 is a link-local" in http(url).reason
    assert (len(other.seen), len(server.seen)) == (1, 0)

    monkeypatch.setattr(Http, "allows_link_local", True)
    assert http(server.url).status == "succeeded"
