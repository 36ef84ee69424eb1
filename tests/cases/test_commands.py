import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from reconcile.cases import reports
from tests.support import stage_of


def run(*arguments):
    out = StringIO()
    call_command("reconcile", *arguments, stdout=out)
    return out.getvalue()


def keys(*arguments):
    return [each["key"] for each in json.loads(run("list", "--json", *arguments))]


def test_show_prints_the_documented_shape(lost, staff):
    work = lost()
    shown = json.loads(run("show", "notice", "k0", "--json"))
    (attempt,) = shown["stages"]["notify"]["attempts"]
    case = {
        "reason": "missing",
        "team": "operations",
        "owner": "on-call-1",
        "next_action": "Propose a redo of this stage alone.",
    }
    stage = {
        "state": "missing",
        "reference": stage_of(work.record).reference,
        "attempts": [attempt],
        "case": case,
    }
    assert shown == {
        "operation": "notice",
        "tenant": "acme",
        "key": "k0",
        "status": "incomplete",
        "stages": {"notify": stage},
    }
    assert (attempt["number"], attempt["outcome"], bool(attempt["error"])) == (1, "unknown", True)
    assert json.loads(run("list", "--json")) == [shown]
    assert "case: missing, with on-call-1 in operations" in run("show", "notice", "k0", "--tenant", "acme")


def test_show_says_when_a_key_is_unknown_or_names_several(notice, db):
    operation, _ = notice()
    for tenant in ("", "acme"):
        operation.start("k", tenant=tenant)
    with pytest.raises(CommandError, match="no 'notice' operation with the key 'other'"):
        run("show", "notice", "other")
    with pytest.raises(CommandError, match="--tenant"):
        run("show", "notice", "k")
    assert (
        json.loads(run("show", "notice", "k", "--tenant", "", "--json"))["stages"]["notify"]["case"] is None
    )


def test_list_filters_and_streams_across_chunks(lost, staff, clock, monkeypatch, configure):
    assert (keys(), run("list")) == ([], "No operation matches.\n")
    configure(ALERTS={"EMAIL": True})
    monkeypatch.setattr(reports, "CHUNK", 2)
    work = lost(4, tenants=["acme", "globex"])
    work.operation.start("odd\x1b[2J\n", {"amount": 1, "currency": "EUR"})
    clock.settle(within=10)
    assert len(keys()) == 5
    assert (
        keys("--cases")
        == keys("--state", "missing")
        == keys("--owner", "on-call-1")
        == ["k0", "k1", "k2", "k3"]
    )
    assert (keys("--tenant", "globex"), keys("--limit", "3")) == (["k1", "k3"], ["k0", "k1", "k2"])
    assert keys("--since", "2999-01-01") == keys("--reason", "exhausted") == keys("--limit", "0") == []
    assert len(keys("--operation", "reconcile.alert.email")) == 1
    table = run("list", "--status", "done")
    assert (len(table.splitlines()), "\x1b" in table) == (2, False)
