"""Just enough HTTP/1.1, with full control over what reaches the socket and when."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import responses
from typing import Any

END_OF_HEAD = b"\r\n\r\n"
MAX_HEAD = 64 * 1024
MAX_BODY = 16 * 1024 * 1024


@dataclass(slots=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    at: float


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    content_type: str = "application/json"

    @classmethod
    def of(cls, status: int, content: Any) -> "Reply":
        return cls(status, json.dumps(content).encode())

    @classmethod
    def error(cls, status: int, code: str, message: str) -> "Reply":
        return cls.of(status, {"error": {"code": code, "message": message}})

    def head(self, length: int | None = None) -> bytes:
        extra = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        return (
            f"HTTP/1.1 {self.status} {responses.get(self.status, 'Status')}\r\n"
            f"Content-Type: {self.content_type}\r\n"
            f"Content-Length: {len(self.body) if length is None else length}\r\n{extra}\r\n"
        ).encode()


class Malformed(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.reply = Reply.error(status, "malformed_request", message)


async def read_request(reader: asyncio.StreamReader) -> Request:
    try:
        head = await reader.readuntil(END_OF_HEAD)
    except asyncio.LimitOverrunError:
        raise Malformed(431, f"The headers are longer than {MAX_HEAD} bytes.") from None
    first, *lines = head.removesuffix(END_OF_HEAD).decode("latin-1").split("\r\n")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    words, length = first.split(" "), headers.get("content-length", "0")
    if len(words) != 3 or not length.isdecimal():
        raise Malformed(400, "This is not an HTTP request.")
    if "transfer-encoding" in headers:
        raise Malformed(411, "Send a Content-Length; chunked bodies are not read.")
    if len(length) > 12 or int(length) > MAX_BODY:
        raise Malformed(413, f"The body is longer than {MAX_BODY} bytes.")
    return Request(words[0], words[1], headers, await reader.readexactly(int(length)), time.time())


class Connection(asyncio.StreamReaderProtocol):
    """Hands requests to the handler one at a time. A handler runs to its end even if the client leaves."""

    def __init__(self, handler: Callable[[Request, "Connection"], Awaitable[None]]) -> None:
        super().__init__(asyncio.StreamReader(MAX_HEAD - len(END_OF_HEAD)), self._serve)
        self.handler = handler
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def eof_received(self) -> bool:
        return False  # A client that has stopped writing has left, so the connection is closed.

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # Given the error, the reader would drop a request that arrived whole.
        self.gone.set_result(None)

    @property
    def open(self) -> bool:
        return not self.writer.is_closing()

    def write(self, data: bytes) -> None:
        if self.open:
            self.writer.write(data)

    def send(self, reply: Reply) -> None:
        self.write(reply.head() + reply.body)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            try:
                while True:
                    await self.handler(request := await read_request(reader), self)
                    if not self.open or request.headers.get("connection", "").lower() == "close":
                        return
            except Malformed as error:
                self.send(error.reply)
