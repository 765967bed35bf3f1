"""Opens listening sockets and finds free ports."""

import errno
import socket
from contextlib import suppress

from steadybeat.config import ConfigError

LOOPBACK = "127.0.0.1"
_MAX_PORTS_TRIED = 100


class PortInUseError(ConfigError):
    pass


def listening_socket(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        dual_stack = family == socket.AF_INET6 and address[0] == "::"
        return socket.create_server(address, family=family, dualstack_ipv6=dual_stack)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise PortInUseError(f"port {port} on {host} is in use; choose another with --port") from None
        raise ConfigError(f'cannot listen on "{host}", port {port}: {error}') from None


def first_free(start: int, *, besides: int = 0) -> int:
    for port in range(start, start + _MAX_PORTS_TRIED):
        with suppress(PortInUseError), listening_socket(LOOPBACK, port):
            if port != besides:
                return port
    raise ConfigError(f"every port from {start} to {start + _MAX_PORTS_TRIED - 1} is in use")
