"""One HTTP/1.1 connection under a total deadline, with replies parsed by llhttp.

httpx's own transport times each read alone, so a reply that trickles in never ends. It also cannot say
whether a request that failed had begun to leave, and takes more CPU than all the rest of a stage.
"""

import base64
import re
import select
import socket
import ssl
import time
from collections.abc import Callable, Iterator

import httptools
import httpx

from reconcile.errors import LimitExceeded

# Shorter than servers keep a connection, since a request on one that is just closing ends unknown.
KEEP_ALIVE = 1.5
MAX_HEAD_BYTES = 100_000
_PIECE = 65_536

_TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_UNSAFE_VALUE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_UNSAFE_TARGET = re.compile(rb"[\x00-\x20\x7f]")


class Reply:
    """llhttp calls the `on_` methods."""

    def __init__(self, has_body: bool, cap: int) -> None:
        self.parser = httptools.HttpResponseParser(self)
        # Sloppy but unambiguous, and httpx's own parser takes them too.
        self.parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.body = bytearray()
        self.complete = False
        self.reusable = False
        self._has_body, self._cap, self._head_bytes = has_body, cap, 0

    def on_message_begin(self) -> None:
        self.reusable = False  # If it is complete already, this is a reply that nobody asked for.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if self.complete:
            return
        if self.parser.get_status_code() < 200:
            self.headers.clear()
            return
        self.status = self.parser.get_status_code()
        if not self._has_body:
            self.on_message_complete()

    def on_body(self, body: bytes) -> None:
        if self.complete:
            self.reusable = False
        else:
            self.body += body

    def on_message_complete(self) -> None:
        if self.status and not self.complete:
            self.complete, self.reusable = True, self.parser.should_keep_alive()

    def feed(self, data: bytes) -> None:
        if not data:
            framed = any(
                name.lower() in (b"content-length", b"transfer-encoding") for name, _ in self.headers
            )
            if framed or not self.status:
                raise httpx.RemoteProtocolError("The connection closed without a whole reply.")
            self.complete = True
            return
        try:
            self.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.reusable = False
            if not self.complete:
                raise httpx.RemoteProtocolError("The reply is not valid HTTP.") from None
        self._head_bytes += 0 if self.status else len(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            raise httpx.RemoteProtocolError("The reply's headers do not end.")
        check_size(self.body, self._cap)


def check_size(body: bytes | bytearray, cap: int) -> None:
    if len(body) > cap:
        raise LimitExceeded(f"The reply is over {cap:,} bytes (max_response_bytes).", "max_response_bytes")


class Connection:
    """It serves one request at a time. `wrote` says whether any byte of the last one may have left."""

    def __init__(self, tls: Callable[[], ssl.SSLContext], proxy: httpx.Proxy | None, cap: int) -> None:
        self.wrote = False
        self._tls, self._proxy, self._cap = tls, proxy, cap
        self._socket: socket.socket | None = None
        self._origin: tuple[str, str, int] | None = None
        self._idle_since = 0.0
        self._time_left: Callable[[], float] = float

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    __del__ = close

    def exchange(self, request: httpx.Request, time_left: Callable[[], float]) -> Reply:
        self.wrote, self._time_left = False, time_left
        url, timeouts = request.url, request.extensions.get("timeout", {})
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise httpx.UnsupportedProtocol("The URL needs http:// or https:// and a host. Is base_url set?")
        origin = (url.scheme, url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80))
        pieces = _encoded(request)
        first = next(pieces)
        try:
            if origin != self._origin or not self._is_open():
                self._connect(origin, timeouts.get("connect"))
            self._send(first, timeouts.get("write"))
            try:
                for piece in pieces:
                    self._send(piece, timeouts.get("write"))
            except httpx.WriteError:
                self._origin = None  # A server may refuse a large body early, and has then said why.
            reply = self._receive(Reply(request.method != "HEAD", self._cap), timeouts.get("read"))
        except BaseException:
            self.close()
            raise
        if not reply.reusable:
            self.close()
        self._idle_since = time.monotonic()
        return reply

    def _is_open(self) -> bool:
        """A connection that the server has closed is readable."""
        if self._socket is None or time.monotonic() - self._idle_since > KEEP_ALIVE:
            return False
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return not poller.poll(0)

    def _within(self, timeout: float | None) -> float:
        left = self._time_left()
        if left <= 0:
            raise TimeoutError
        return left if timeout is None else min(timeout, left)

    def _connect(self, origin: tuple[str, str, int], timeout: float | None) -> None:
        self.close()
        scheme, host, port = self._origin = origin
        address = (self._proxy.url.host, self._proxy.url.port or 80) if self._proxy else (host, port)
        try:
            self._socket = socket.create_connection(address, self._within(timeout))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._proxy:
                self._tunnel(self._proxy, f"[{host}]:{port}" if ":" in host else f"{host}:{port}", timeout)
            if scheme == "https":
                self._socket.settimeout(self._within(timeout))
                self._socket = self._tls().wrap_socket(self._socket, server_hostname=host)
        except TimeoutError:
            raise httpx.ConnectTimeout("The connection timed out.") from None
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        finally:
            self.wrote = False

    def _tunnel(self, proxy: httpx.Proxy, target: str, timeout: float | None) -> None:
        head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n".encode()
        if proxy.raw_auth:
            head += b"Proxy-Authorization: Basic " + base64.b64encode(b":".join(proxy.raw_auth)) + b"\r\n"
        self._send(head + b"\r\n", timeout)
        if not 200 <= (status := self._receive(Reply(False, self._cap), timeout).status) < 300:
            raise httpx.ProxyError(f"The proxy answered {status}.")

    def _send(self, data: bytes, timeout: float | None) -> None:
        assert self._socket is not None
        try:
            self._socket.settimeout(self._within(timeout))
            self.wrote = True
            self._socket.sendall(data)
        except TimeoutError:
            raise httpx.WriteTimeout("The request timed out.") from None
        except OSError as error:
            raise httpx.WriteError(str(error)) from error

    def _receive(self, reply: Reply, timeout: float | None) -> Reply:
        assert self._socket is not None
        try:
            while not reply.complete:
                self._socket.settimeout(self._within(timeout))
                reply.feed(self._socket.recv(_PIECE))
        except TimeoutError:
            raise httpx.ReadTimeout("The request timed out.") from None
        except OSError as error:
            raise httpx.ReadError(str(error)) from error
        return reply


def _encoded(request: httpx.Request) -> Iterator[bytes]:
    """The request as pieces to write. A small one is a single piece."""
    method, target = request.method.encode(), request.url.raw_path
    if not _TOKEN.fullmatch(method) or _UNSAFE_TARGET.search(target):
        raise httpx.LocalProtocolError("The method or the path holds a character that HTTP forbids.")
    lines, length, chunked = [b"%s %s HTTP/1.1" % (method, target)], 0, False
    for name, value in request.headers.raw:
        if not _TOKEN.fullmatch(name) or _UNSAFE_VALUE.search(value):
            raise httpx.LocalProtocolError("A header holds a character that HTTP forbids.")
        lines.append(name + b": " + value)
        if name.lower() == b"content-length":
            length = int(value)
        chunked = chunked or name.lower() == b"transfer-encoding"
    pending = b"\r\n".join(lines) + b"\r\n\r\n"
    assert isinstance(request.stream, httpx.SyncByteStream)
    for part in request.stream:
        length -= len(part)
        if length < 0 and not chunked:
            break
        for start in range(0, len(part), _PIECE):
            piece = part[start : start + _PIECE]
            pending += b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece
            if len(pending) >= _PIECE:
                yield pending
                pending = b""
    if length and not chunked:
        raise httpx.LocalProtocolError("The body is not as long as its Content-Length.")
    if pending := pending + (b"0\r\n\r\n" if chunked else b""):
        yield pending
