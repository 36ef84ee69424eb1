"""A proxy that understands HTTP, so that a fault can strike a chosen request at a chosen moment."""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from reconcile.testing.proxy.listener import Listener

_ANSWER: dict[str, Any] = {"status": 503, "retry_after": None, "body": b"", "headers": {}}
# Each fault, with its options and their defaults.
FAULTS: dict[str, dict[str, Any]] = {
    "pass": {},
    "drop_request": {},
    "drop_reply": {},
    "hold_before": {},
    "hold_after": {},
    "delay": {"seconds": 1.0},
    "delay_before": {"seconds": 1.0},
    "answer": _ANSWER,
    "answer_after": _ANSWER,
}
HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "transfer-encoding", "expect"}

Answer = tuple[int, list[tuple[str, str]], bytes]


@dataclass
class ProxiedRequest:
    method: str
    path: str  # with its query
    headers: Message = field(repr=False)
    body: bytes = field(repr=False)
    at: float = field(default_factory=time.time)
    fault: str | None = None
    forwarded: bool = False
    upstream_status: int | None = None
    status: int | None = None  # what the client was told


@dataclass
class Rule:
    fault: str
    times: int | None
    chooses: Callable[[ProxiedRequest], bool]
    options: dict[str, Any]


def read_request(stream: BinaryIO, client: socket.socket) -> ProxiedRequest | None:
    """None at the end of the stream. Half a request is never passed on."""
    if not (line := stream.readline(65536)):
        return None
    method, path, _ = line.decode("latin-1").split(" ")
    headers = http.client.parse_headers(stream)  # type: ignore[arg-type]
    if headers.get("Expect", "").lower() == "100-continue":
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    if "Transfer-Encoding" in headers:
        chunks = []
        while size := int(stream.readline().partition(b";")[0], 16):
            chunks.append(stream.read(size))
            stream.readline()
        http.client.parse_headers(stream)  # type: ignore[arg-type]
        return ProxiedRequest(method, path, headers, b"".join(chunks))
    length = int(headers.get("Content-Length", 0))
    body = stream.read(length)
    return ProxiedRequest(method, path, headers, body) if len(body) == length else None


def render(answer: Answer, method: str) -> bytes:
    status, headers, body = answer
    headers = [(name, value) for name, value in headers if name.lower() not in HOP_BY_HOP]
    if status not in (204, 304) and not any(name.lower() == "content-length" for name, _ in headers):
        headers.append(("Content-Length", str(len(body))))
    lines = [f"HTTP/1.1 {status} {http.client.responses.get(status, 'Status')}"]
    lines += [f"{name}: {value}" for name, value in headers]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + (b"" if method == "HEAD" else body)


class HttpProxy(Listener):
    """`keep_host` forwards the client's Host header, which request signatures such as S3's cover."""

    def __init__(
        self, upstream: str, port: int = 0, *, keep_host: bool = False, tls: ssl.SSLContext | None = None
    ) -> None:
        super().__init__(port)
        self._upstream = urlsplit(upstream)
        if self._upstream.scheme not in ("http", "https") or not self._upstream.hostname:
            raise ValueError(f"The upstream must be an http:// or https:// URL, not {upstream!r}.")
        self._keep_host = keep_host
        self._tls = (tls or ssl.create_default_context()) if self._upstream.scheme == "https" else None
        self._log: list[ProxiedRequest] = []
        self._holds: list[threading.Event] = []

    @property
    def url(self) -> str:
        """The upstream's URL, path included, with the proxy in place of its host."""
        return f"http://{self.host}:{self.port}{self._upstream.path.rstrip('/')}"

    def script(
        self,
        fault: str,
        times: int | None = 1,
        *,
        method: str | None = None,
        path: str = "",
        when: Callable[[ProxiedRequest], bool] | None = None,
        **options: Any,
    ) -> None:
        """Strikes requests with this method, with `path` in their path or query, and that `when` picks."""
        if fault not in FAULTS:
            raise ValueError(f"There is no fault {fault!r}. Choose from {', '.join(FAULTS)}.")
        if unknown := options.keys() - FAULTS[fault].keys():
            raise ValueError(f"{fault} has no option {min(unknown)!r}.")

        def chooses(request: ProxiedRequest) -> bool:
            same_method = method is None or method.upper() == request.method
            return same_method and path in request.path and (when is None or when(request))

        with self._lock:
            self._script.append(Rule(fault, times, chooses, FAULTS[fault] | options))

    def reset(self) -> None:
        """Forgets the script and the log, and releases what is held."""
        with self._lock:
            self._script.clear()
            self._log.clear()
        self.release()

    def requests(self, method: str | None = None) -> list[ProxiedRequest]:
        with self._lock:
            return [request for request in self._log if method in (None, request.method)]

    def forwarded(self, method: str | None = None) -> list[ProxiedRequest]:
        return [request for request in self.requests(method) if request.forwarded]

    def wait_held(self, count: int = 1, timeout: float = 60) -> None:
        with self._lock:
            if not self._lock.wait_for(lambda: len(self._holds) >= count, timeout):
                raise TimeoutError(f"{len(self._holds)} requests are held after {timeout} s, not {count}.")

    def release(self) -> int:
        """Lets held requests go on, even those whose client has left: a network does the same."""
        with self._lock:
            holds, self._holds = self._holds, []
        for hold in holds:
            hold.set()
        return len(holds)

    def stop(self) -> None:
        super().stop()
        self.release()

    def _serve(self, client: socket.socket) -> None:
        with client.makefile("rb") as stream:
            while True:
                try:
                    request = read_request(stream, client)
                except (ValueError, http.client.HTTPException):
                    client.sendall(render((400, [], b"This is not an HTTP request."), "GET"))
                    return
                if request is None or (answer := self._handle(request)) is None:
                    return
                request.status = answer[0]
                client.sendall(render(answer, request.method))
                if request.headers.get("Connection", "").lower() == "close":
                    return

    def _choose(self, request: ProxiedRequest) -> dict[str, Any]:
        with self._lock:
            self._log.append(request)
            for rule in self._script:
                if rule.times != 0 and rule.chooses(request):
                    if rule.times is not None:
                        rule.times -= 1
                    request.fault = rule.fault
                    return rule.options
        return {}

    def _handle(self, request: ProxiedRequest) -> Answer | None:
        options = self._choose(request)
        fault = request.fault
        if fault == "hold_before":
            self._hold()
        elif fault == "delay_before":
            time.sleep(options["seconds"])
        if fault == "drop_request" or not self._accepting:
            return None
        answer = None if fault == "answer" else self._forward(request)
        if fault == "hold_after":
            self._hold()
        elif fault == "delay":
            time.sleep(options["seconds"])
        elif fault in ("answer", "answer_after"):
            headers, body = list(options["headers"].items()), options["body"]
            if options["retry_after"] is not None:
                headers.append(("Retry-After", str(options["retry_after"])))
            answer = options["status"], headers, body.encode() if isinstance(body, str) else body
        return None if fault == "drop_reply" else answer

    def _hold(self) -> None:
        hold = threading.Event()
        with self._lock:
            self._holds.append(hold)
            self._lock.notify_all()
        hold.wait()

    def _forward(self, request: ProxiedRequest) -> Answer | None:
        """One fresh connection and one try, so the proxy never sends twice. None if no answer came."""
        address = self._upstream.netloc
        upstream = (
            http.client.HTTPSConnection(address, timeout=300, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(address, timeout=300)
        )
        left_out = HOP_BY_HOP if self._keep_host else {*HOP_BY_HOP, "host"}
        try:
            upstream.connect()
            upstream.putrequest(request.method, request.path, self._keep_host, skip_accept_encoding=True)
            for name, value in request.headers.items():
                if name.lower() not in left_out:
                    upstream.putheader(name, value)
            if "Transfer-Encoding" in request.headers:
                upstream.putheader("Content-Length", str(len(request.body)))
            request.forwarded = True
            upstream.endheaders(request.body)
            reply = upstream.getresponse()
            request.upstream_status = reply.status
            return reply.status, reply.getheaders(), reply.read()
        except (OSError, http.client.HTTPException) as error:
            if request.forwarded:
                return None
            return 502, [], f"The proxy cannot reach {address}: {error}".encode()
        finally:
            upstream.close()
