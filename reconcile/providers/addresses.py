"""An account's address may be a customer's choice, so it must not lead into our own network."""

import socket
from collections.abc import Iterable
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any

from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import _
from reconcile.errors import ReconcileError

_TRANSLATED = ip_network("64:ff9b::/96")  # NAT64: its last four bytes are an IPv4 address.


class PrivateAddress(ReconcileError):
    def __init__(self) -> None:
        super().__init__(_("The account's address is not a public one (private_addresses)."))


def must_be_public(provider: Provider, account: Account) -> bool:
    return provider.is_elsewhere(account) and not provider.private_addresses


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        ip = ip_address(ip.packed[-4:]) if ip in _TRANSLATED else ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast


def checked(found: Iterable[Any]) -> list[str]:
    """The addresses in an answer of `getaddrinfo`. Connect to these, as the name may lead elsewhere next."""
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not all(map(is_public, addresses)):
        raise PrivateAddress
    return addresses


def public(host: str, port: int) -> list[str]:
    return checked(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
