"""A reply's body is read whole and under the cap, or not at all."""

import json
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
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
        body = self._keep(b"".join(self.iter_raw())) if self._unpacked is None else self._unpacked
        step = chunk_size or max(len(body), 1)
        for start in range(0, len(body), step):
            yield body[start : start + step]

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        if self._unpacked is None:
            self._keep(b"".join([part async for part in self.aiter_raw()]))
        for part in self.iter_bytes(chunk_size):
            yield part

    def _keep(self, body: bytes) -> bytes:
        try:
            for coding in reversed(_codings(self)):
                body = _unpack(body, coding, self.cap)
        except (httpx.DecodingError, LimitExceeded) as error:
            self.on_error(error)
            raise
        self._unpacked = body
        return body

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "on_error"}


def read(response: httpx.Response, cap: int, time_left: Callable[[], float] | None) -> bytes:
    """The body as it was sent."""
    if (whole := _in_memory(response, cap)) is not None:
        return whole
    assert isinstance(response.stream, httpx.SyncByteStream)
    body = bytearray()
    for part in response.stream:
        _add(body, part, cap, time_left)
    return bytes(body)


async def aread(response: httpx.Response, cap: int, time_left: Callable[[], float] | None) -> bytes:
    if (whole := _in_memory(response, cap)) is not None:
        return whole
    assert isinstance(response.stream, httpx.AsyncByteStream)
    body = bytearray()
    async for part in response.stream:
        _add(body, part, cap, time_left)
    return bytes(body)


def _in_memory(response: httpx.Response, cap: int) -> bytes | None:
    if isinstance(response.stream, httpx.ByteStream):
        body = b"".join(response.stream)
    elif response.is_stream_consumed:  # The host's transport has read and unpacked it.
        body = response.content
        response.headers.pop("content-encoding", None)
    else:
        return None
    _check_size(len(body), cap)
    return body


def _add(body: bytearray, part: bytes, cap: int, time_left: Callable[[], float] | None) -> None:
    body += part
    _check_size(len(body), cap)
    if time_left and time_left() <= 0:
        raise httpx.ReadTimeout("The deadline has passed.")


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
