"""A provider with many accounts, each known by its key, on a real socket. It keeps its own ledger."""

import json
import socket
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Bank(ThreadingHTTPServer):
    """The key of account "a" is "key-of-a", or anything that goes on from there after a dot."""

    daemon_threads, request_queue_size = True, 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger = []  # (account, reference)
        self.requests = []  # (account, method, headers, when)
        self.expired, self.throttled, self.failing, self.mute = set(), {}, set(), set()
        self.latency = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A worker that is killed drops its connections."""

    def paid(self, account):
        return [reference for owner, reference in self.ledger if owner == account]

    def asked(self, account):
        return [method for owner, method, *_ in self.requests if owner == account]

    def twice(self):
        return [ref for ref, count in Counter(ref for _, ref in self.ledger).items() if count > 1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        bank, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        key = self.headers.get("authorization", "").removeprefix("Bearer ")
        account = key.removeprefix("key-of-").partition(".")[0]
        bank.requests.append((account, self.command, dict(self.headers), time.monotonic()))
        time.sleep(bank.latency)
        if key in bank.expired or not key.startswith("key-of-"):
            return self._answer(401, {"error": f"The key {key} has expired."})
        if account in bank.throttled:
            return self._answer(429, {}, {"Retry-After": bank.throttled[account]})
        if account in bank.failing:
            return self._answer(503, {})
        if self.command == "GET":
            [reference] = parse_qs(urlsplit(self.path).query)["ref"]
            return self._answer(200, {"found": (account, reference) in bank.ledger})
        bank.ledger.append((account, json.loads(body)["ref"]))
        if account in bank.mute:
            self.close_connection = True
            return None
        return self._answer(200, {"id": f"pay-{len(bank.paid(account))}", "seen": key})

    do_GET = do_POST

    def _answer(self, status, body, headers=None):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


class Silence:
    """An address that takes connections and never answers."""

    def __init__(self):
        self.socket = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"

    def close(self):
        self.socket.close()
