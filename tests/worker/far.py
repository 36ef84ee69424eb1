"""A provider that keeps a ledger of the requests that reach it, and a token server."""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from reconcile import Operation, Provider
from reconcile.engine import claims
from reconcile.worker.perform import perform
from tests.support import stage_of

SECRET = "the-client-secret"
DECLINED = {"error": {"type": "card_error", "code": "card_declined", "message": "Your card was declined."}}


class Heard(NamedTuple):
    method: str
    path: str
    key: str | None


class Far(BaseHTTPRequestHandler):
    """It does as the next of `script` says, or else as the path does."""

    def do_POST(self):
        server = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.heard.append(Heard(self.command, self.path, self.headers.get("Idempotency-Key")))
        if self.path == "/token":
            return self.give_token()
        if server.tokens is not None and self.headers.get("Authorization") not in server.tokens:
            return self.answer(401)
        if self.path == "/callback":
            return self.answer(200, {"outcome": "done"})
        action = server.script.pop(0) if server.script else self.path[1:]
        if action == "held":
            server.let_go.wait(60)
        if action == "die":  # The next connection is refused.
            server.socket.shutdown(socket.SHUT_RDWR)
        if action == "garbage":
            self.wfile.write(b"not HTTP\r\n\r\n")
        elif action not in ("drop", "die"):
            self.answer(int(action) if action.isdigit() else 200)

    do_GET = do_PUT = do_POST

    def give_token(self):
        server = self.server
        if (
            self.headers.get("Authorization")
            != "Basic " + base64.b64encode(f"shop:{SECRET}".encode()).decode()
        ):
            return self.answer(401, {"error": "invalid_client"})
        if server.token_status != 200:
            return self.answer(server.token_status, {"error": "server_error"})
        token = f"token-{len(server.heard)}"
        if server.honours_tokens:
            server.tokens.add(f"Bearer {token}")
        self.answer(200, {"access_token": token, "token_type": "Bearer", "expires_in": server.expires_in})

    def answer(self, status, body=None):
        usual = {"error": {"message": "No."}} if status >= 400 else {"id": "made"}
        data = json.dumps(body or (DECLINED if status == 402 else usual)).encode()
        self.send_response(status)
        self.send_header("Location", self.server.location)
        self.send_header("Retry-After", "7" if status == 429 else "0")
        self.send_header("Request-Id", "req_1")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    tokens, token_status, expires_in, honours_tokens = None, 200, 3600, True

    def handle_error(self, *_):
        pass  # A client has hung up.

    def paths(self):
        return [heard.path for heard in self.heard]


@pytest.fixture
def far():
    """`far.nowhere` is a port of this test's own that refuses connections."""
    with Server(("127.0.0.1", 0), Far) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server.heard, server.script, server.let_go = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.location = server.nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        threading.Thread(target=server.serve_forever, args=(0.002,)).start()
        yield server
        server.let_go.set()
        server.shutdown()


def declared(send, url="", find=None, **options):
    provider = Provider("far", url, **{"dedupes_for": None, "lookup_lag": 0, **options})
    operation = Operation("job")
    stage = operation.stage(send, name="only", provider=provider)
    if find:
        stage.lookup(find)
    return operation


def step(operation, key="k"):
    """The outcome of one send, and all that came of it."""
    result = perform(claims.claim_stage(stage_of(operation.start(key)).id))
    return result.outcomes[0][1], result
