"""The addresses at which clouds hand out a machine's credentials."""

import socket
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

# Two clouds keep their metadata service outside the link-local ranges.
_METADATA = (IPv6Address("fd00:ec2::254"), IPv4Address("100.100.100.200"))
# Mapped, compatible, translated and NAT64 addresses end in the IPv4 address that they stand for.
_ENDING_IN_IPV4 = tuple(map(IPv6Network, ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96")))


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
