"""Which network addresses a model may be sent to."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from plainloop.errors import UsageError

Network = IPv4Network | IPv6Network

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_V6 = ip_network("2000::/3")
# Some versions of Python call these global. The second is a cloud's address for its own host.
_INTERNAL = ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32")


def networks(allowed: Iterable[str]) -> list[Network]:
    given = allowed.replace(",", " ").split() if isinstance(allowed, str) else allowed
    try:
        return [ip_network(entry, strict=False) for entry in given]
    except (ValueError, TypeError) as error:
        raise UsageError(f"Allow addresses or networks, such as 10.0.0.0/8: {error}.") from None


def is_allowed(host: str, allowed: Iterable[Network] = ()) -> bool:
    """Whether this IP address is public, or in one of those networks."""
    address = ip_address(host)
    if isinstance(address, IPv6Address):  # it can stand for an IPv4 address in several ways
        translated = IPv4Address(int(address) % 2**32) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if any(address in network for network in allowed):
        return True
    routed = address.version == 4 or address in _GLOBAL_V6
    internal = address.is_multicast or any(address in network for network in _INTERNAL)
    return routed and address.is_global and not internal
