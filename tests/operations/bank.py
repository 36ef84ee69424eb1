"""A scripted bank with a ledger of its own, at which one reference can cover several tries."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from django.db import connection

from reconcile import Operation, Provider
from reconcile.core.states import Source
from reconcile.db import clock as engine_clock
from reconcile.engine import evidence, redo
from reconcile.providers.json_api import Fields, JsonApi
from reconcile.restores import recovery
from tests.operations.refunds import approve_redo
from tests.support import stage_of

MONEY = {"amount": 500, "currency": "EUR"}
DAY = 86_400


class Teller(BaseHTTPRequestHandler):
    """Each POST takes the next act of the script. A 400 leaves nothing, and a 402 or 429 leaves a failure."""

    def do_POST(self):
        bank, key = self.server, self.headers.get("Idempotency-Key")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if key and key in bank.keys:
            return self.answer(200, bank.keys[key])
        act = bank.script.pop(0) if bank.script else "pay"
        if act == 400:
            return self.answer(400, {})
        status = "failed" if act in (402, 429, "fail", "fail unheard") else "paid"
        made = {**body, "id": f"p{len(bank.ledger) + 1}", "status": status, "delivered": True}
        made |= {"amount": made["amount"] + 100} if act == "overpay" else {}
        bank.keys[key] = made
        bank.ledger.append((bank.clock.time(), made))
        if act in ("lose the reply", "fail unheard"):
            return self.connection.shutdown(socket.SHUT_RDWR)
        return self.answer(act if isinstance(act, int) else 200, made)

    def do_GET(self):
        bank, address = self.server, urlsplit(self.path)
        if not address.query:
            return self.answer(200, bank.ledger[int(address.path.rpartition("/p")[2]) - 1][1])
        (reference,) = parse_qs(address.query)["ref"]
        shown = [made for at, made in bank.ledger if at + bank.lag <= bank.clock.time()]
        rows = [made | bank.garble(made) for made in shown if made["ref"] == reference]
        return self.answer(*bank.listing({address.path[1:]: rows, "has_more": False}))

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def bank(clock):
    with ThreadingHTTPServer(("127.0.0.1", 0), Teller) as server:
        server.clock, server.ledger, server.script, server.keys, server.lag = clock, [], [], {}, 0
        server.garble, server.listing = lambda row: {}, lambda page: (200, page)
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.paid = lambda: sum(made["status"] == "paid" for _, made in server.ledger)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def payout(bank, *, looks_up=True, subject=None, paths=None, **promises):
    fields = Fields(reference="ref", done=["paid"], failed=["failed"], amount="amount", **paths or {})
    lookup = {"lookup": "/pay?ref={reference}", "items": "pay"} if looks_up else {}
    provider = JsonApi(
        "bank", bank.url, send="/pay", fields=fields, **{"dedupes_for": None} | lookup | promises
    )
    operation = Operation("payout", subject=subject)
    pay = operation.stage(
        lambda call: provider.send(call), provider=provider, name="pay", amount="amount", currency="currency"
    )
    if looks_up:
        pay.lookup(lambda call: provider.find(call))
    return operation


def by_hand(bank, send, **promises):
    operation = Operation("payout")
    operation.stage(send, name="pay", provider=Provider("bank", bank.url, **promises))
    return operation


def label(record):
    found = redo.assess_redo(stage_of(record, "pay"), engine_clock.time_now())
    return found.obstacle or f"{found.risk}: {found.why}"


def redo_safely(record, clock):
    assert label(record).startswith("safe")
    approve_redo(record, "pay")
    clock.settle(600)


def webhook(record, outcome):
    evidence.take(evidence.Report(stage_of(record, "pay").id, outcome, Source.WEBHOOK))


def restore(backup, taken_at):
    connection.savepoint_rollback(backup)
    recovery.declare("operator")
    recovery.confirm_restore("operator", engine_clock.as_datetime(taken_at))
