"""Runs the examples of the pages on lookups, `on_change`, running in a view, and adopting."""

import json
import shlex
import sys
from io import StringIO
from types import SimpleNamespace

import pytest
from django.core.management import call_command
from django.db import connection, models
from django.test.utils import isolate_apps

from reconcile.signals import operation_settled
from reconcile.testing.proxy import HttpProxy
from tests.manual import examples, session
from tests.support import stage_of

REFUND = {"amount": 500, "currency": "EUR"}


def example_refund(url):
    (code,) = examples("lookups.md")
    exec(code.replace("https://pay.example.com", url).replace('"payments"', '"example"'), names := {})
    return names["refund"]


@pytest.mark.parametrize(
    ("lost", "lookups", "state", "effects"),
    [
        ("drop_reply", None, "done", 1),
        ("drop_request", None, "missing", 0),
        ("drop_reply", "fail", "unknown", 1),
        ("drop_reply", "garbage", "unknown", 1),
    ],
)
def test_the_example_lookup_finds_proves_absent_or_cannot_tell(
    lost, lookups, state, effects, new_account, clock
):
    account = new_account(lookup_lag=0)
    account.script(lost)
    if lookups:
        account.script(lookups, on="lookup", times=None)
    record = example_refund(account.url).start("k", REFUND)
    clock.settle(within=5000)
    assert (stage_of(record).state, len(account.effects())) == (state, effects)


def test_the_example_lookup_reads_past_a_page_of_other_refunds(new_account, clock):
    account = new_account()
    account.script("drop_reply")
    with HttpProxy(account.url) as proxy:
        page = {"refunds": [{"ref": "another", "id": "x", "status": "delivered", **REFUND}], "next": "x"}
        proxy.script("answer", method="GET", status=200, body=json.dumps(page))
        record = example_refund(proxy.url).start("k", REFUND)
        clock.settle(within=10)
    assert (stage_of(record).state, stage_of(record).provider_ref) == ("done", account.effects()[0]["id"])


def test_the_example_view_and_receiver_work(notice, transactional_db, rf, capsys):
    names = {"receipt": notice(name="receipt")[0]}
    for code in (*examples("existing-project.md"), examples("on-change.md")[1]):
        exec(code, names)
    try:
        assert json.loads(names["send_receipt"](rf.post("/"), 7).content) == {"status": "done"}
    finally:
        operation_settled.disconnect(names["receipt_settled"], sender=names["receipt"])
    assert capsys.readouterr().out == "order-7 done\n"


@pytest.fixture
def orders(transactional_db, monkeypatch):
    with isolate_apps("tests.host"):

        class Order(models.Model):
            key, receipt_status = models.TextField(), models.TextField()

            class Meta:
                app_label = "host"

    monkeypatch.setitem(sys.modules, "shop.models", SimpleNamespace(Order=Order))
    with connection.schema_editor() as editor:
        editor.create_model(Order)
    yield Order.objects
    with connection.schema_editor() as editor:
        editor.delete_model(Order)


def test_the_example_on_change_keeps_the_orders_in_step(orders, notice, clock):
    receipt, account = notice(name="receipt", lookup_after=[30])
    exec(examples("on-change.md")[0], {"notify": receipt.stages["notify"]})
    account.script("drop_reply", match="reply-lost")
    account.script("drop_request", match="request-lost")
    for key in ("reply-lost", "request-lost"):
        orders.create(key=key)
        receipt.run(key, {"to": key}, wait=0)
        assert orders.get(key=key).receipt_status == "processing"
        clock.settle()
    assert dict(orders.values_list("key", "receipt_status")) == {
        "reply-lost": "sent",
        "request-lost": "not sent",
    }


def test_the_example_backlog_is_read(notice, db, tmp_path, monkeypatch):
    notice(name="receipt")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stuck.csv").write_text(*examples("adopting.md", "csv"))
    [(command, printed)] = session(*examples("adopting.md", "console"))
    call_command(*shlex.split(command)[2:], stdout=(out := StringIO()))
    assert out.getvalue().startswith(printed)
