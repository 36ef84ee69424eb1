"""A reply's body is read whole and under the cap, or not at all."""

import json
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import httpx

from reconcile.core.reasons import _
from reconcile.errors import LimitExceeded

_GZIP, _ZLIB, _RAW_DEFLATE = zlib.MAX_WBITS | 16, zlib.MAX_WBITS, -zlib.MAX_WBITS
_UNREADABLE = ("br", "zstd", "compress")


class Reply(httpx.Response):
    """httpx's own decoders know no cap, and take a stream that was cut short for a whole one."""

    cap: int
    on_error: Callable[[Exception], None]
    _unpacked: bytes | None = None

    def iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
        if self._unpacked is None:
            body = b"".join(self.iter_raw())
            try:
                for coding in reversed(_codings(self)):
                    body = _unpack(body, coding, self.cap)
            except (httpx.DecodingError, LimitExceeded) as error:
                self.on_error(error)
                raise
            self._unpacked = body
        step = chunk_size or max(len(self._unpacked), 1)
        for start in range(0, len(self._unpacked), step):
            yield self._unpacked[start : start + step]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "on_error"}


def read(response: httpx.Response, cap: int, time_left: Callable[[], float] | None) -> bytes:
    """The body as it was sent."""
    assert isinstance(response.stream, httpx.SyncByteStream)
    parts: Any = response.stream
    if response.is_stream_consumed and not isinstance(parts, httpx.ByteStream):
        parts = [response.content]  # The host's transport has read and unpacked it.
        response.headers.pop("content-encoding", None)
    body = bytearray()
    for part in parts:
        body += part
        _check_size(len(body), cap)
        if time_left and time_left() <= 0 and not isinstance(parts, httpx.ByteStream | list):
            raise httpx.ReadTimeout("The deadline has passed.")
    return bytes(body)


def shows_its_end(response: httpx.Response, body: bytes) -> bool:
    """A body that ends only because its connection closed looks the same when it is cut short."""
    framed = "content-length" in response.headers or "transfer-encoding" in response.headers
    if framed or response.status_code == 204 or response.http_version == "HTTP/2":
        return True
    if body and {"gzip", "x-gzip", "deflate"} & set(_codings(response)):
        return True
    try:
        return isinstance(json.loads(body), dict | list)
    except (ValueError, RecursionError):
        return False


def _codings(response: httpx.Response) -> list[str]:
    return [name.lower() for name in response.headers.get_list("content-encoding", split_commas=True)]


def _unpack(body: bytes, coding: str, cap: int) -> bytes:
    if body and coding in _UNREADABLE:
        raise httpx.DecodingError(f"The reply is packed as {coding}. Only gzip and deflate are read.")
    if coding in ("gzip", "x-gzip"):
        return _inflate(body, _GZIP, cap)
    if coding != "deflate":
        return body
    try:
        return _inflate(body, _ZLIB, cap)
    except httpx.DecodingError:
        return _inflate(body, _RAW_DEFLATE, cap)


def _inflate(packed: bytes, wrapping: int, cap: int) -> bytes:
    body = bytearray()
    while packed:  # gzip may have several members.
        inflater = zlib.decompressobj(wrapping)
        try:
            body += inflater.decompress(packed, cap + 1 - len(body))
        except zlib.error as error:
            raise httpx.DecodingError(str(error)) from error
        _check_size(len(body), cap)
        if not inflater.eof:
            raise httpx.DecodingError("The packed reply was cut short.")
        packed = inflater.unused_data.lstrip(b"\0\r\n")
    return bytes(body)


def _check_size(size: int, cap: int) -> None:
    if size > cap:
        reason = _("The reply is over %(limit)s bytes (max_response_bytes).", limit=f"{cap:,}")
        raise LimitExceeded(reason, "max_response_bytes")
