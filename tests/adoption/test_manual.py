"""Runs the examples of docs/lookups.md and docs/existing-project.md from the pages themselves."""

import json
import shlex
from io import StringIO

import pytest
from django.conf import settings
from django.core.management import call_command

from reconcile.signals import operation_settled
from reconcile.testing.proxy import HttpProxy
from tests.adoption.test_tutorial import BLOCK
from tests.support import stage_of

REFUND = {"amount": 500, "currency": "EUR"}


def blocks(page, language):
    found = BLOCK.findall((settings.ROOT / "docs" / page).read_text())
    return [text for kind, _, text in found if kind == language]


def example_refund(url):
    (code,) = blocks("lookups.md", "python")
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
    for code in blocks("existing-project.md", "python"):
        exec(code, names)
    try:
        assert json.loads(names["send_receipt"](rf.post("/"), 7).content) == {"status": "done"}
    finally:
        operation_settled.disconnect(names["receipt_settled"], sender=names["receipt"])
    assert capsys.readouterr().out == "order-7 done\n"


def test_the_example_backlog_is_read(notice, db, tmp_path, monkeypatch):
    notice(name="receipt")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stuck.csv").write_text(*blocks("existing-project.md", "csv"))
    command, printed = blocks("existing-project.md", "console")[0].splitlines()
    call_command(*shlex.split(command)[3:], stdout=(out := StringIO()))
    assert out.getvalue().splitlines()[0] == printed
