"""Loopback is never proxied: a proxy would be shown our secrets, and its loopback is not ours."""

import socket
from ipaddress import IPv4Address, IPv6Address
from typing import Any

import httpx


def http_client(url: str, **options: Any) -> httpx.Client:
    """A client for the server at `url`. Any but this host is reached as the environment says."""
    # Given a transport, httpx reads no proxy. `trust_env=False` would drop SSL_CERT_FILE as well.
    return httpx.Client(transport=httpx.HTTPTransport() if is_loopback(url) else None, **options)


def is_loopback(url: str) -> bool:
    """Also for 0.0.0.0 and `::`, which servers announce and the system takes for this host."""
    host = httpx.URL(url).host.removesuffix(".")
    if host.rpartition(".")[2] == "localhost":
        return True
    address: IPv4Address | IPv6Address
    try:
        if ":" in host:
            address = IPv6Address(host).ipv4_mapped or IPv6Address(host)
        else:
            address = IPv4Address(socket.inet_aton(host))  # Which knows that 127.1 is an address.
    except (OSError, ValueError):
        return False
    return address.is_loopback or address.is_unspecified
