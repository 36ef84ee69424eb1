import base64
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.test import Client
from standardwebhooks import Webhook

from reconcile.api import tokens
from reconcile.remote import declarations

SECRET = "whsec_" + base64.b64encode(b"only for tests, and long enough.").decode()

PAYOUT = """
[providers.bank]
dedupes_for = {dedupes_for}
lookup_lag = 0
deadline = "10s"
lookup_after = [1, 5]
{provider}

[operations.payout]
masked = ["iban", "holder.name"]
secret_env = "CALLBACK_SECRET"
{operation}

[operations.payout.stages.transfer]
provider = "bank"
lookup = {lookup}
{stage}
"""


class Caller:
    """A service with a token."""

    names = itertools.count()

    def __init__(self, scopes=("read", "start", "work"), operations=None, **limits):
        name = f"service-{next(self.names)}"
        self.token, self.secret = tokens.create(name, scopes=scopes, operations=operations, **limits)
        self.client = Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {self.secret}"})

    def get(self, path, **query):
        return self.client.get(f"/ops/api/v1{path}", query)

    def post(self, path, raw=None, **body):
        data = json.dumps(body) if raw is None else raw
        return self.client.post(f"/ops/api/v1{path}", data, content_type="application/json")

    def start(self, key="k", operation="payout", **more):
        reply = self.post("/operations", operation=operation, key=key, **more)
        assert reply.status_code in (200, 201), reply.content
        return reply.json()["id"]

    def claim(self, operation_id, stage="transfer", **body):
        return self.post(f"/operations/{operation_id}/stages/{stage}/claim", **body)

    def poll(self, **body):
        reply = self.post("/claims", **body)
        assert reply.status_code in (201, 204), reply.content
        return reply.json() if reply.status_code == 201 else None

    def report(self, claim, outcome, **more):
        return self.post(f"/claims/{claim['id']}/outcome", outcome=outcome, **more)

    def stage(self, operation_id, name="transfer"):
        return self.get(f"/operations/{operation_id}").json()["stages"][name]


def problem(reply):
    """The status and kind of an error, once it is seen to be a whole RFC 9457 problem."""
    body = reply.json()
    assert reply["Content-Type"] == "application/problem+json", body
    assert body["status"] == reply.status_code and body["title"] and body["detail"]
    return reply.status_code, body["type"].removeprefix("urn:reconcile:problem:")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLBACK_SECRET", SECRET)

    def read(text):
        path = tmp_path / "operations.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return declarations.load(path)

    return read


@pytest.fixture
def payout(load):
    def declare(lookup='"poll"', dedupes_for="false", provider="", operation="", stage=""):
        return load(PAYOUT.format(**locals()))[0]

    return declare


@pytest.fixture
def api(db):
    return Caller()


@pytest.fixture
def service():
    """Takes callbacks, checks them with the standard's own library, and gives `service.replies` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.calls.append(Webhook(SECRET).verify(body, dict(self.headers)))
            status, answer = server.replies.pop(0) if server.replies else (500, {})
            data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.calls, server.replies, server.url = [], [], f'"http://127.0.0.1:{server.server_port}/hook"'
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
