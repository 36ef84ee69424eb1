"""Loopback proxies that put network faults between a client and any test server."""

from reconcile.testing.proxy.http_proxy import HttpProxy, ProxiedRequest
from reconcile.testing.proxy.tcp_proxy import TcpProxy

__all__ = ["HttpProxy", "ProxiedRequest", "TcpProxy"]
