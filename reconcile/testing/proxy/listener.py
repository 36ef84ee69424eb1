"""The port and connections that both proxies have, and the faults that need nothing more."""

import select
import socket
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Self


def hang_up(*ends: socket.socket) -> None:
    """Unlike close(), this wakes a thread that is blocked on the socket."""
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Listener(ABC):
    host = "127.0.0.1"

    def __init__(self, port: int) -> None:
        self.port = port
        self._lock = threading.Condition()
        self._script: list[Any] = []  # The faults that are planned, in order.
        self._clients: set[socket.socket] = set()
        self._socket: socket.socket | None = None
        self._accepting: tuple[threading.Thread, socket.socket] | None = None

    @abstractmethod
    def _serve(self, client: socket.socket) -> None: ...

    def start(self) -> Self:
        """Takes connections, for the first time or after `refuse`."""
        if not self._accepting:
            listening = self._socket or self._bind()
            listening.listen(1024)
            listening.setblocking(False)
            stop_writer, stop_reader = socket.socketpair()
            thread = threading.Thread(target=self._accept, args=(listening, stop_reader), daemon=True)
            thread.start()
            self._accepting = thread, stop_writer
        return self

    def refuse(self) -> None:
        """Cuts every connection and refuses new ones until `start`. The port stays ours."""
        self.stop()
        self._bind()

    def cut_all(self) -> int:
        """Cuts every open connection now, and returns how many there were."""
        with self._lock:
            clients, self._clients = self._clients, set()
            hang_up(*clients)
        return len(clients)

    def clear_script(self) -> None:
        with self._lock:
            self._script.clear()

    def stop(self) -> None:
        if self._accepting:
            thread, stop_writer = self._accepting
            hang_up(stop_writer)
            thread.join()
            stop_writer.close()
            self._accepting = None
        if self._socket:
            hang_up(self._socket)  # a forked child may hold a copy, which would keep it listening
            self._socket.close()
            self._socket = None
        self.cut_all()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _bind(self) -> socket.socket:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((self.host, self.port))
        self.port = self._socket.getsockname()[1]
        return self._socket

    def _accept(self, listening: socket.socket, stop_reader: socket.socket) -> None:
        with stop_reader:
            while stop_reader not in select.select([listening, stop_reader], [], [])[0]:
                with suppress(OSError):
                    client, _ = listening.accept()
                    client.setblocking(True)
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    with self._lock:
                        self._clients.add(client)
                    threading.Thread(target=self._serve_and_close, args=(client,), daemon=True).start()

    def _serve_and_close(self, client: socket.socket) -> None:
        try:
            with suppress(OSError):
                self._serve(client)
        finally:
            with self._lock:
                self._clients.discard(client)
                hang_up(client)
                client.close()
