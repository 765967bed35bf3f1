"""Local stand-ins for the services that alerts reach. Each is a context manager on a port of its own."""

import email
import email.policy
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from aiosmtpd.controller import Controller

from tests.support import servers


class Request(NamedTuple):
    path: str
    body: bytes


class HttpReceiver:
    """Takes any POST. Set `status`, `answer` or `banned` to refuse, or clear `is_answering` to keep callers waiting."""

    def __init__(self):
        self.status, self.answer = 200, b"{}"
        self.banned = b""
        self.requests, self.refused = [], []
        self.is_answering = threading.Event()
        self.is_answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Content-Encoding") == "gzip":
                    body = gzip.decompress(body)
                status = 403 if receiver.banned and receiver.banned in body else receiver.status
                (receiver.requests if status < 300 else receiver.refused).append(Request(self.path, body))
                receiver.is_answering.wait()
                self.send_response(status)
                self.send_header("Content-Length", str(len(receiver.answer)))
                self.end_headers()
                self.wfile.write(receiver.answer)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # Callers are killed on purpose.
        self.port = self._server.server_port

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_answering.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def url(self):
        """For STEADYBEAT_ALERT_URLS. By name, since Sentry leaves no breadcrumbs for its own host's address."""
        return f"json://localhost:{self.port}/hook"

    @property
    def payloads(self):
        """From Apprise, each has `title`, `message` and `type`."""
        return [json.loads(request.body) for request in self.requests]

    @property
    def titles(self):
        return [payload["title"] for payload in self.payloads]


class SentryReceiver(HttpReceiver):
    @property
    def dsn(self):
        return f"http://key@127.0.0.1:{self.port}/1"

    @property
    def everything(self):
        return "\n".join(request.body.decode() for request in self.requests)

    def items(self, kind):
        """The payloads of one type, such as "event" or "check_in"."""
        found = []
        for request in list(self.requests):
            lines = request.body.splitlines()[1:]
            pairs = zip(lines[::2], lines[1::2], strict=True)
            found += [json.loads(payload) for header, payload in pairs if json.loads(header)["type"] == kind]
        return found


class SmtpReceiver:
    def __init__(self):
        self.mails = []
        self.port = servers.free_port()
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=30)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @property
    def url(self):
        return f"mailto://127.0.0.1:{self.port}?from=steadybeat@example.com&to=ops@example.com"

    @property
    def titles(self):
        return [mail["Subject"] for mail in self.mails]
