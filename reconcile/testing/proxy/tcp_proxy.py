"""A proxy for any protocol over TCP, which cuts connections at a chosen byte."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from reconcile.testing.proxy.listener import Listener, hang_up

LONGEST_MARKER = 1024
ANSWER_WAIT = 5  # seconds that a server gets to act on the bytes before an `after` cut


@dataclass
class Cut:
    marker: bytes
    after: bool
    times: int | None


class TcpProxy(Listener):
    def __init__(self, upstream_host: str, upstream_port: int, port: int = 0) -> None:
        super().__init__(port)
        self.upstream = upstream_host, upstream_port
        self.connections = 0
        self.cuts = 0

    def cut(self, *, before: bytes = b"", after: bytes = b"", times: int | None = 1) -> None:
        """Cuts a connection when its client sends these bytes.

        With `before` the server never gets the whole of them. With `after` it does, and the
        connection is cut in place of its answer.
        """
        marker = before or after
        if bool(before) == bool(after) or not isinstance(marker, bytes) or len(marker) > LONGEST_MARKER:
            raise ValueError(f"Give either before or after, as 1 to {LONGEST_MARKER} bytes.")
        with self._lock:
            self._script.append(Cut(marker, bool(after), times))

    def _serve(self, client: socket.socket) -> None:
        with self._lock:
            self.connections += 1
        with socket.create_connection(self.upstream, timeout=30) as server:
            server.settimeout(None)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            muted = threading.Event()
            answers = threading.Thread(target=self._pass_answers, args=(server, client, muted), daemon=True)
            answers.start()
            try:
                if self._pass_requests(client, server, muted):
                    answers.join(ANSWER_WAIT)
                else:
                    # The client may only have finished writing, and still be waiting for the answer.
                    server.shutdown(socket.SHUT_WR)
                    while answers.is_alive() and client in self._clients:
                        answers.join(0.05)
            finally:
                hang_up(server, client)
                answers.join()

    def _pass_requests(self, client: socket.socket, server: socket.socket, muted: threading.Event) -> bool:
        """Forwards until the client's end of stream (False) or a scripted cut (True)."""
        tail = b""
        while data := client.recv(65536):
            if self._script and (struck := self._strike(tail, data)):
                cut, keep = struck
                muted.set()
                server.sendall(data[:keep])
                if not cut.after:
                    hang_up(server)
                return True
            server.sendall(data)
            tail = (tail + data[-LONGEST_MARKER:])[-LONGEST_MARKER:]
        return False

    def _strike(self, tail: bytes, data: bytes) -> tuple[Cut, int] | None:
        """The first cut whose marker ends within `data`, and how much of `data` to forward."""
        stream = tail + data
        with self._lock:
            places = [
                (stream.find(cut.marker, max(len(tail) - len(cut.marker) + 1, 0)), cut)
                for cut in self._script
                if cut.times != 0
            ]
            if not (found := [place for place in places if place[0] >= 0]):
                return None
            start, cut = min(found, key=lambda place: place[0])
            if cut.times is not None:
                cut.times -= 1
            self.cuts += 1
        return cut, max(start + (len(cut.marker) if cut.after else 0) - len(tail), 0)

    @staticmethod
    def _pass_answers(server: socket.socket, client: socket.socket, muted: threading.Event) -> None:
        with suppress(OSError):  # Either end has gone, which is what this proxy is for.
            while (data := server.recv(65536)) and not muted.is_set():
                client.sendall(data)
        hang_up(client)
