import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from django.apps import apps

from reconcile import Operation, Provider, signals
from reconcile.core import attempt_logs
from reconcile.testing.clock import run_to_rest
from tests.api.conftest import load, payout, service  # noqa: F401
from tests.browser import browser  # noqa: F401
from tests.cases.conftest import approved, run_out, staff  # noqa: F401
from tests.providers.servers import smtpd, start_smtpd  # noqa: F401
from tests.support import stage_of


class Bank(ThreadingHTTPServer):
    """`replies` holds a status, a body and headers for each path, or a function of the request that does."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.replies, self.ledger = f"http://127.0.0.1:{self.server_port}", {}, []

    @property
    def writes(self):
        return [path for method, path in self.ledger if method != "GET"]


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = urlsplit(self.path).path
        self.server.ledger.append((self.command, path))
        reply = self.server.replies.get(path) or self.server.replies.get("*", (200, {"id": "t1"}))
        status, body, *headers = reply(self) if callable(reply) else reply
        if status is None:
            return
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"request-id": "req_7", "content-length": len(body), **dict(*headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def bank():
    with Bank() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(bank, clock):
    """`run(send)` declares an operation of that one stage, and runs one to rest. It returns the stage."""

    def run(send, input=None, *, lookup=None, name="pay", within=600, masked=("iban",), **promises):
        options = {"dedupes_for": None, "attempts": 2, "lookup_after": [1], "lookup_lag": 0, **promises}
        operation = Operation(name, masked=masked)
        stage = operation.stage(send, name="transfer", provider=Provider(name, bank.url, **options))
        if lookup:
            stage.lookup(lookup)
        return stage_of(run_to_rest(operation.start("order-1", input), within))

    return run


@pytest.fixture
def raised():
    heard = []

    def hear(**arguments):
        heard.append(arguments)

    signals.stage_raised.connect(hear)
    yield heard
    signals.stage_raised.disconnect(hear)


def logs_of(stage, source="reply"):
    found = stage.evidence.filter(source=source).order_by("id")
    return [log for entry in found if (log := attempt_logs.stored_in(entry.details))]


def everything_stored():
    return json.dumps([list(model.objects.values()) for model in apps.get_models()], default=str)
