"""The database and broker servers that tests may use, and what happens where one is missing."""

import itertools
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

URLS = {
    "postgres": os.environ.get("TEST_POSTGRES_URL", "postgres://postgres@127.0.0.1:5432/postgres"),
    "mariadb": os.environ.get("TEST_MARIADB_URL", "mysql://root@127.0.0.1:3306/mysql"),
    "redis": os.environ.get("TEST_REDIS_URL", "redis://127.0.0.1:6379/9"),
    "rabbitmq": os.environ.get("TEST_RABBITMQ_URL", "amqp://guest:guest@127.0.0.1:5672//"),
}

# Below the range from which the system hands out ports, and apart from those of the other test processes.
_PORTS_A_PROCESS = 50
_first_port = 16_000 + os.getpid() % 180 * _PORTS_A_PROCESS
_own_ports = itertools.cycle(range(_first_port, _first_port + _PORTS_A_PROCESS))


def missing(what):
    """A laptop may lack a server or a tool. CI may not."""
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def url_of(server):
    address = urlsplit(URLS[server])
    if not is_listening(address.port, address.hostname):
        missing(f"{server} at {address.hostname}:{address.port}")
    return URLS[server]


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


def free_port():
    """One that stays free until it is used, and while its server restarts."""
    for port in itertools.islice(_own_ports, _PORTS_A_PROCESS):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("all the ports of this test process are in use")
