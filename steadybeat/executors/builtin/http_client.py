"""Sends one HTTP request. The server's address is checked first, and the request can be aborted at any time."""

import contextvars
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from urllib3 import BaseHTTPResponse, HTTPHeaderDict
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url

RESPONSE_LIMIT = 1024 * 1024
_READ_BYTES = 2048
"""Small, because urllib3 before 2.6 decompresses all that it reads, and gzip can expand a thousandfold."""
POLL_SECONDS = 0.05
DEFAULT_PORTS = {"http": 80, "https": 443}
# Two cloud providers have their metadata service, which hands out credentials, outside the link-local ranges.
_METADATA = (IPv6Address("fd00:ec2::254"), IPv4Address("100.100.100.200"))
# Mapped, compatible, translated and NAT64 addresses end in the IPv4 address that they stand for.
_ENDING_IN_IPV4 = tuple(map(IPv6Network, ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96")))


@dataclass(frozen=True)
class Request:
    method: str
    url: Url = field(repr=False)
    headers: HTTPHeaderDict = field(repr=False)
    body: bytes | None = field(repr=False)

    @property
    def port(self) -> int:
        return self.url.port or DEFAULT_PORTS[str(self.url.scheme)]

    def __str__(self) -> str:
        # Many webhooks keep their secret in the path.
        return f"{self.method} {self.url.scheme}://{self.url.netloc}"


@dataclass(frozen=True)
class Response:
    status: int
    location: str
    body: bytes = field(repr=False)
    """The decompressed body. It is one byte longer than RESPONSE_LIMIT if it was truncated."""


class Exchange:
    def __init__(self, request: Request, *, timeout: float, allow_link_local: bool) -> None:
        self._request = request
        self._host = str(request.url.host).strip("[]")
        self._timeout = timeout
        self._allow_link_local = allow_link_local
        self._lock = threading.Lock()
        self._is_closed = False
        self._socket: socket.socket | None = None

    def complete(self, check: Callable[[], None]) -> Response:
        """Send the request and wait for the response. Calls `check` regularly, which can raise to abort."""
        # Socket timeouts limit neither a DNS lookup nor a server that sends slowly, so the request runs on another
        # thread.
        future: Future[Response] = Future()
        context = contextvars.copy_context()
        try:
            threading.Thread(target=context.run, args=(self._send_into, future), daemon=True).start()
            while not wait([future], POLL_SECONDS).done:
                check()
            return future.result()
        finally:
            self._close()

    def _send_into(self, future: Future[Response]) -> None:
        try:
            future.set_result(self._send())
        except Exception as error:
            future.set_exception(error)

    def _send(self) -> Response:
        request = self._request
        kind = HTTPSConnection if request.url.scheme == "https" else HTTPConnection
        with ExitStack() as stack:
            connection = stack.enter_context(closing(kind(self._host, request.port, timeout=self._timeout)))
            connection._new_conn = self._connect  # type: ignore[method-assign]
            connection.request(
                request.method, request.url.request_uri, request.body, request.headers, preload_content=False
            )
            response = stack.enter_context(connection.getresponse())
            return Response(response.status, response.get_redirect_location() or "", _body_of(response))

    def _connect(self) -> socket.socket:
        port = self._request.port
        found = resolve(self._host, port, allow_link_local=self._allow_link_local)
        *earlier, last = found
        timeout_each = self._timeout / len(found)
        for address in earlier:
            with suppress(OSError):
                return self._track(socket.create_connection((address, port), timeout_each))
        return self._track(socket.create_connection((last, port), self._timeout))

    def _track(self, connected: socket.socket) -> socket.socket:
        with self._lock:
            if self._is_closed:
                connected.close()
                raise RuntimeError("the run has stopped waiting, so the request must not go out")
            # Keep a duplicate to shut down, because wrapping the socket for TLS detaches the original.
            self._socket = connected.dup()
        connected.settimeout(self._timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connected

    def _close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._socket:
                with closing(self._socket), suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)


def _body_of(response: BaseHTTPResponse) -> bytes:
    body = bytearray()
    # Read to the end: only the final, empty read detects that the server closed the connection early.
    while len(body) <= RESPONSE_LIMIT and (chunk := response.read(_READ_BYTES)):
        body += chunk
    return bytes(body[: RESPONSE_LIMIT + 1])


def is_link_local(host: str) -> bool:
    """Whether `host` is a link-local or metadata IP address, in any notation. False for a host name."""
    try:
        address = ip_address(host) if ":" in host else IPv4Address(socket.inet_aton(host))
    except (OSError, ValueError):
        return False
    if isinstance(address, IPv6Address):
        ends_in_ipv4 = any(address in network for network in _ENDING_IN_IPV4)
        address = IPv4Address(address.packed[-4:]) if ends_in_ipv4 else address.sixtofour or IPv6Address(int(address))
    return address.is_link_local or address in _METADATA


class LinkLocalError(Exception):
    pass


def resolve(host: str, port: int, *, allow_link_local: bool) -> list[str]:
    """Look up and check the host's addresses. Connect to these, since a second lookup could give different ones."""
    addresses = [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    if not allow_link_local and (refused := next(filter(is_link_local, addresses), None)):
        raise LinkLocalError(
            f"{refused} is a link-local or metadata address; STEADYBEAT_HTTP_ALLOW_LINK_LOCAL would allow it"
        )
    return addresses
