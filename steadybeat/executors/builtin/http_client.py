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
"""Before 2.6, urllib3 decompresses all that it reads, and gzip can make a thousand times as much of it."""
POLL_SECONDS = 0.05
DEFAULT_PORTS = {"http": 80, "https": 443}
# Two clouds keep their metadata service outside the link-local ranges.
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
    """Decompressed. One byte over the limit means that there was more."""


class Exchange:
    def __init__(self, request: Request, *, timeout: float, allow_link_local: bool) -> None:
        self._request = request
        self._host = str(request.url.host).strip("[]")
        self._timeout = timeout
        self._allow_link_local = allow_link_local
        self._lock = threading.Lock()
        self._is_over = False
        self._line: socket.socket | None = None

    def complete(self, check: Callable[[], None]) -> Response:
        """Calls `check` now and then, which abandons the exchange by raising."""
        # Socket timeouts bound neither a name lookup nor a server that trickles, so another thread does the waiting.
        answer: Future[Response] = Future()
        context = contextvars.copy_context()
        try:
            threading.Thread(target=context.run, args=(self._answer, answer), daemon=True).start()
            while not wait([answer], POLL_SECONDS).done:
                check()
            return answer.result()
        finally:
            self._hang_up()

    def _answer(self, answer: Future[Response]) -> None:
        try:
            answer.set_result(self._send())
        except Exception as error:
            answer.set_exception(error)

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
        *earlier, last = found = resolve(self._host, port, allow_link_local=self._allow_link_local)
        patience = self._timeout / len(found)
        for address in earlier:
            with suppress(OSError):
                return self._adopt(socket.create_connection((address, port), patience))
        return self._adopt(socket.create_connection((last, port), self._timeout))

    def _adopt(self, connected: socket.socket) -> socket.socket:
        with self._lock:
            if self._is_over:
                connected.close()
                raise RuntimeError("the run has stopped waiting, so the request must not go out")
            # TLS takes the original over.
            self._line = connected.dup()
        connected.settimeout(self._timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connected

    def _hang_up(self) -> None:
        with self._lock:
            self._is_over = True
            if self._line:
                with closing(self._line), suppress(OSError):
                    self._line.shutdown(socket.SHUT_RDWR)


def _body_of(response: BaseHTTPResponse) -> bytes:
    body = bytearray()
    # Only a read that finds nothing more notices that the server hung up early.
    while len(body) <= RESPONSE_LIMIT and (chunk := response.read(_READ_BYTES)):
        body += chunk
    return bytes(body[: RESPONSE_LIMIT + 1])


def is_link_local(host: str) -> bool:
    """Whether this spells a link-local or metadata address, in any way. A name does not, until it is resolved."""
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
    """The host's addresses. Connect to these: a second lookup of the name could give others."""
    addresses = [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    if not allow_link_local and (refused := next(filter(is_link_local, addresses), None)):
        raise LinkLocalError(
            f"{refused} is a link-local or metadata address; STEADYBEAT_HTTP_ALLOW_LINK_LOCAL would allow it"
        )
    return addresses
