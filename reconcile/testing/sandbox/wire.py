"""Just enough HTTP/1.1, with full control over what reaches the socket and when."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from http.client import responses
from typing import Any, cast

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


class Connection(asyncio.Protocol):
    """Hands requests to the handler one at a time. A handler runs to its end even if the client leaves."""

    def __init__(self, handler: Callable[[Request, "Connection"], Coroutine[Any, Any, None]]) -> None:
        self.handler = handler
        self.buffer = bytearray()
        self.task: asyncio.Task[None] | None = None
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.writable = asyncio.Event()
        self.writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)  # asyncio has set TCP_NODELAY

    def connection_lost(self, exc: Exception | None) -> None:
        self.gone.set_result(None)
        self.writable.set()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        if self.task is None:
            self._start_next()

    @property
    def open(self) -> bool:
        return not self.transport.is_closing()

    def write(self, data: bytes) -> None:
        if self.open:
            self.transport.write(data)

    def send(self, reply: Reply) -> None:
        self.write(reply.head() + reply.body)

    def close(self) -> None:
        self.transport.close()

    def _start_next(self) -> None:
        try:
            request = self._take_request()
        except Malformed as error:
            self.send(error.reply)
            self.close()
            return
        if request:
            self.task = asyncio.create_task(self._run(request))

    async def _run(self, request: Request) -> None:
        try:
            await self.handler(request, self)
        except BaseException:
            self.close()
            raise
        self.task = None
        if request.headers.get("connection", "").lower() == "close":
            self.close()
        elif self.buffer and self.open:
            self._start_next()

    def _take_request(self) -> Request | None:
        end = self.buffer.find(b"\r\n\r\n", 0, MAX_HEAD)
        if end < 0:
            if len(self.buffer) >= MAX_HEAD:
                raise Malformed(431, f"The headers are longer than {MAX_HEAD} bytes.")
            return None
        first, *lines = self.buffer[:end].decode("latin-1").split("\r\n")
        headers = {}
        for line in lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        words, length = first.split(" "), headers.get("content-length", "0")
        if len(words) != 3 or not length.isdecimal():
            raise Malformed(400, "This is not an HTTP request.")
        if "transfer-encoding" in headers:
            raise Malformed(411, "Send a Content-Length; chunked bodies are not read.")
        if len(length) > 12 or int(length) > MAX_BODY:
            raise Malformed(413, f"The body is longer than {MAX_BODY} bytes.")
        stop = end + 4 + int(length)
        if len(self.buffer) < stop:
            return None
        body = bytes(self.buffer[end + 4 : stop])
        del self.buffer[:stop]
        return Request(words[0], words[1], headers, body, time.time())
