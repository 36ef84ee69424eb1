"""Sockets under a total deadline. httpx times each read alone, so a reply that trickles in never ends."""

import ssl
from collections.abc import Callable
from typing import Any

import httpcore

_PIECE = 65_536


class Backend(httpcore.NetworkBackend):
    """It serves one request at a time, and knows whether any byte of that request has left."""

    def __init__(self) -> None:
        self.time_left: Callable[[], float] = lambda: 0
        self.wrote = False
        self._plain = httpcore.SyncBackend()

    def bounded(self, timeout: float | None, expired: type[Exception]) -> float:
        left = self.time_left()
        if left <= 0:
            raise expired("The deadline passed.")
        return left if timeout is None else min(timeout, left)

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Any = None,
    ) -> httpcore.NetworkStream:
        timeout = self.bounded(timeout, httpcore.ConnectTimeout)
        return _Stream(self._plain.connect_tcp(host, port, timeout, local_address, socket_options), self)


class _Stream(httpcore.NetworkStream):
    def __init__(self, inner: httpcore.NetworkStream, backend: Backend) -> None:
        self._inner, self._backend = inner, backend

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._inner.read(max_bytes, self._backend.bounded(timeout, httpcore.ReadTimeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _PIECE):
            allowed = self._backend.bounded(timeout, httpcore.WriteTimeout)
            self._backend.wrote = True
            self._inner.write(buffer[start : start + _PIECE], allowed)

    def close(self) -> None:
        self._inner.close()

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        timeout = self._backend.bounded(timeout, httpcore.ConnectTimeout)
        return _Stream(self._inner.start_tls(ssl_context, server_hostname, timeout), self._backend)

    def get_extra_info(self, info: str) -> Any:
        return self._inner.get_extra_info(info)
