"""Every row on either side lands in one group."""

import random

import pytest

from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.models import Stage
from reconcile.outcomes import Done, Rejected
from reconcile.statements import finder, matching, reports
from reconcile.statements.verdicts import MatchedRow
from reconcile.tabular import tables
from tests.statements.shop import open_cases

FAULTS = {"done": None, "unknown": "drop_reply", "failed": "reject"}


def hear(stage, outcome):
    evidence.take(evidence.Report(stage.id, outcome, Source.WEBHOOK))


@pytest.mark.parametrize(
    ("state", "cells", "verdict"),
    [
        ("done", {}, "agreed"),
        ("done", {"reference": ""}, "agreed"),
        ("done", {"provider_ref": ""}, "agreed"),
        ("done", {"reference": "order 7"}, "agreed"),
        ("done", {"amount": "(10.00)"}, "agreed"),
        ("done", {"status": "pending"}, "agreed"),
        ("done", {"amount": "10.01"}, "amount"),
        ("done", {"currency": "USD"}, "currency"),
        ("done", {"amount": ""}, "no_amount"),
        ("done", {"status": "failed"}, "status"),
        ("done", {"status": "failed", "provider_ref": "re_other"}, "which_try"),
        ("done", {"status": "on its way"}, "unclear"),
        ("done", {"provider_ref": "re_other"}, "other_id"),
        ("unknown", {}, "happened"),
        ("unknown", {"status": "pending"}, "taken"),
        ("unknown", {"status": "failed"}, "refused"),
        ("unknown", {"status": "failed", "amount": "99.00"}, "failed_otherwise"),
        ("unknown", {"amount": "1000.00"}, "amount"),
        ("unknown", {"status": ""}, "unclear"),
        ("unknown", {"reference": ""}, "unrecorded"),
        ("failed", {"status": "declined"}, "agreed"),
        ("failed", {"provider_ref": "re_late"}, "status"),
    ],
)
def test_a_row_is_compared_with_its_stage(shop, state, cells, verdict):
    stage = shop.refund("a", FAULTS[state])
    assert stage.state == state
    assert shop.verdicts(shop.row(stage, **cells)) == [verdict]


@pytest.mark.parametrize(
    ("rows", "verdicts"),
    [
        ([{}, {"provider_ref": "re_2"}], ["duplicate", "duplicate"]),
        ([{}, {}], ["repeated", "repeated"]),
        ([{"provider_ref": ""}, {"provider_ref": ""}], ["repeated", "repeated"]),
        ([{"status": "pending"}, {"hours": 1}], ["earlier", "happened"]),
        ([{"status": "failed", "provider_ref": "re_2"}, {}], ["earlier", "happened"]),
        ([{}, {"status": "failed", "hours": 1}], ["earlier", "refused"]),
        ([{"date": "2026-03-04"}, {"status": "failed", "date": "2026-03-04"}], ["contradictory"] * 2),
        ([{"provider_ref": ""}, {"provider_ref": "", "status": "failed", "hours": 1}], ["contradictory"] * 2),
        ([{"status": "failed"}, {"status": "odd", "provider_ref": "re_2"}], ["which_try", "unclear"]),
        ([{"amount": "-4.00", "provider_ref": "re_2", "hours": 1}, {}], ["opposite", "happened"]),
    ],
)
def test_rows_that_name_one_stage_are_judged_together(shop, rows, verdicts):
    stage = shop.refund("a", "drop_reply")
    assert shop.verdicts(*(shop.row(stage, **cells) for cells in rows))[:2] == verdicts


@pytest.mark.parametrize("shop", [{}, {"failures_are_final": True}], ids=["disputed", "final"], indirect=True)
def test_an_old_file_does_not_bring_back_an_effect_that_has_since_failed(shop):
    stage = shop.refund("a")
    hear(stage, Rejected("It bounced.", provider_ref=stage.provider_ref))
    assert shop.verdicts(shop.row(stage)) == ["failed_since"]


def test_a_second_id_that_we_have_heard_of_finds_its_stage(shop):
    stage = shop.refund("a")
    hear(stage, Done(provider_ref="re_second"))
    (line,) = shop.lines(shop.row(provider_ref="re_second"))
    assert (line.verdict, line.stage) == ("agreed", stage.id)


def test_a_fee_that_copies_our_id_is_bookkeeping_and_a_payout_that_we_made_is_ours(shop, save):
    id = shop.refund("a").provider_ref
    rows = f"txn_1,eur,-0.25,fee,{id}\ntxn_2,eur,-10.00,payout,{id}\n"
    path = save(f"balance_transaction_id,currency,gross,reporting_category,source_id\n{rows}")
    assert shop.match(path)["verdicts"] == {"bookkeeping": 1, "agreed": 1}


def test_an_id_that_two_stages_share_is_given_to_neither(shop):
    for key in "ab":
        hear(shop.refund(key, "drop_request"), Done(provider_ref="shared"))
    assert shop.verdicts(shop.row(provider_ref="shared"), *shop.edges()) == [
        "several",
        "no_effect",
        "no_effect",
    ]


def test_only_here_counts_inside_the_period_and_away_from_its_edges(shop):
    stages = {}
    for key, fault, gap in [
        ("before", None, 5),
        ("first", None, 0.5),
        ("near the start", None, 3),
        ("done", None, 1),
        ("unknown", "drop_request", 1),
        ("refused", "reject", 3),
        ("near the end", None, 0.5),
        ("last", None, 5),
        ("after", None, 0),
    ]:
        stages[key] = shop.refund(key, fault)
        stages[key].row = shop.row(stages[key])
        shop.clock.sleep(gap * 3600)
    lines = shop.lines(stages["first"].row, stages["last"].row)
    assert [(line.verdict, line.stage) for line in lines[2:]] == [
        ("unlisted", stages["done"].id),
        ("still_unknown", stages["unknown"].id),
    ]


def test_a_file_without_dates_has_nothing_only_here_unless_its_period_is_given(shop):
    shop.refund("a")
    path = shop.save("reference,status\nother,paid\n")
    result = shop.match(path)
    assert (result["counts"]["only_here"], result["period"]) == (0, None)
    assert "No dates were read" in " ".join(result["notes"])
    assert shop.match(path, "--from", "2020-01-01", "--to", "2100-01-01")["counts"]["only_here"] == 1


def test_a_lookalike_is_suggested_and_nothing_more(shop):
    lost, _ = shop.refund("lost", "drop_reply", 1234), shop.refund("other", "drop_reply", 1235)
    rows = [shop.row(provider_ref=f"re_{hours}", amount="-12.34", hours=hours) for hours in (0, 30)]
    assert [(line.verdict, line.lookalikes) for line in shop.lines(*rows)] == [
        ("unrecorded", (lost.id,)),
        ("unrecorded", ()),
    ]


def test_a_tenants_file_reaches_no_other_tenant_and_no_other_provider(shop, notice):
    ours, theirs = (
        shop.refund("a", "drop_reply", tenant="acme"),
        shop.refund("b", "drop_reply", tenant="zenith"),
    )
    record = notice("neither", name="mailer")[0].start("c", tenant="acme")
    shop.clock.settle(within=60)
    rows = [
        shop.row(ours),
        shop.row(theirs),
        shop.row(reference=record.stages.get().reference),
        *shop.edges(),
    ]
    lines = shop.lines(*rows, tenant="acme")
    assert [line.verdict for line in lines] == [
        "happened",
        "unrecorded",
        "unrecorded",
        "no_effect",
        "no_effect",
    ]
    assert not any(line.lookalikes for line in lines)


def test_totals_for_each_currency_tie_out_to_the_file(shop):
    done, unknown = shop.refund("a", amount=1050), shop.refund("b", "drop_reply", 200)
    shop.refund("c", amount=7)
    rows = [shop.row(done), shop.row(done, provider_ref="re_2"), shop.row(unknown), *shop.edges()]
    totals = shop.match(shop.file(*rows, shop.row(amount="-500", currency="JPY")))["totals"]
    sums = {code: {name: value for name, value in total.items() if value} for code, total in totals.items()}
    assert sums == {
        "EUR": {
            "file": 4300,
            "twice": 2100,
            "settles": 200,
            "only_provider": 2000,
            "only_here": 7,
            "ties_out": True,
        },
        "JPY": {"file": -500, "only_provider": -500, "ties_out": True},
    }


def test_a_file_whose_own_total_differs_from_its_rows_does_not_tie_out(shop):
    for stated, ties_out in (("10.00", True), ("25.00", False)):
        path = shop.file(shop.row(provider_ref="re_1"), ["Total", "", "", stated, "EUR", ""])
        assert shop.match(path)["totals"]["EUR"]["ties_out"] is ties_out


def test_verdicts_do_not_depend_on_where_the_batches_end(shop, monkeypatch):
    shop.operation.start_many({"key": n, "input": {"amount": 100 + n, "currency": "EUR"}} for n in range(150))
    stages = list(Stage.objects.order_by("id"))
    evidence.take_many(
        evidence.Report(stage.id, Done(provider_ref=f"re_{stage.id}"), Source.WEBHOOK) for stage in stages[5:]
    )
    chance = random.Random(1)
    faults = [{"amount": "0.01"}, {"currency": "USD"}, {"status": "failed"}, {"provider_ref": "re_x"}]
    rows = [
        shop.row(
            **{
                "reference": stage.reference,
                "provider_ref": f"re_{stage.id}",
                "amount": f"{stage.amount / 100:.2f}",
            }
            | (chance.choice(faults) if chance.random() < 0.2 else {})
        )
        for stage in stages
    ]
    rows += [rows[20], rows[140]]
    at_once = shop.lines(*rows)
    monkeypatch.setattr(tables, "BATCH_ROWS", 60)
    monkeypatch.setattr(finder, "MAX_PARAMETERS", 7)
    monkeypatch.setattr(matching, "STAGES_AT_ONCE", 11)
    assert shop.lines(*rows) == at_once
    assert {"agreed", "amount", "currency", "status", "other_id", "repeated"} <= {
        line.verdict for line in at_once
    }


def test_a_stored_row_of_an_earlier_or_a_later_release_is_read(shop):
    (row,) = shop.lines(shop.row(shop.refund("a")))
    assert MatchedRow.load([*row, "from a later release"]) == row
    only_the_stages_id = MatchedRow.load([*row[:11], "", "", "", None, "", []])
    assert [described.row for described in reports.describe([only_the_stages_id])] == [row]


@pytest.mark.parametrize(
    ("state", "rows", "verdicts"),
    [
        ("done", ["-4.00,refund,re_x"], {"refund_of": 1}),
        ("done", ["-10.00,dispute,du_x"], {"refund_of": 1}),
        ("done", ["-4.00,refund,re_x", "-6.00,refund,re_y"], {"refund_of": 2}),
        ("done", ["10.00,charge,{id}", "10.00,dispute_reversal,du_x"], {"agreed": 1, "refund_of": 1}),
        ("done", ["-10.00,refund,{id}", "-10.00,refund,re_x"], {"duplicate": 2}),
        ("unknown", ["10.00,refund_failure,re_x"], {"which_try": 1}),
    ],
)
def test_a_refund_or_dispute_is_not_taken_for_the_payment_whose_reference_it_bears(
    shop, save, state, rows, verdicts
):
    stage = shop.refund("a", FAULTS[state])
    lines = [f"txn,eur,{each.format(id=stage.provider_ref)},{stage.reference}" for each in rows]
    header = "balance_transaction_id,currency,gross,reporting_category,source_id,payment_metadata[reference]"
    assert shop.match(save("\n".join([header, *lines])), "--apply")["verdicts"] == verdicts
    assert shop.stage("a").state == state


STRIPE = "balance_transaction_id,currency,reporting_category,gross,source_id,"
PAYPAL = "Date,Time,Status,Currency,Type,Gross,Transaction ID,Invoice Number"


@pytest.mark.parametrize(
    ("name", "header", "rows", "verdicts"),
    [
        ("pay", STRIPE + "payment_metadata[ref]", ["refund,-10.00,re_x"], {"whose_refund": 1}),
        ("pay", STRIPE + "payment_metadata[ref]", ["refund,-4.00,"], {"whose_refund": 1}),
        ("pay", STRIPE + "payment_metadata[ref]", ["dispute,-10.00,du_x"], {"whose_refund": 1}),
        ("pay", PAYPAL, ["Payment Refund,-10.00,X1"], {"whose_refund": 1}),
        ("pay", PAYPAL, ["Payment Refund,-4.00,X1", "Payment Refund,-6.00,X2"], {"whose_refund": 2}),
        ("refund_order", STRIPE + "payment_metadata[ref]", ["refund,-10.00,re_x"], {"whose_refund": 1}),
        ("refund_order", PAYPAL, ["Payment Refund,-10.00,X1"], {"happened": 1}),
        ("refund_order", PAYPAL, ["Payment Refund,-10.00,X1", "Payment Refund,-10.00,X2"], {"duplicate": 2}),
        ("pay", STRIPE + "refund_metadata[ref]", ["refund,-10.00,re_x"], {"happened": 1}),
    ],
)
def test_a_refunds_row_settles_an_unknown_only_if_the_reference_is_its_own(
    name, header, rows, verdicts, shop, notice
):
    money = {"amount": "amount", "currency": "currency"}
    shop.operation, shop.account = notice("neither", name=name, stage=money)
    reference = shop.refund("a", "drop_reply").reference
    start = "2026-03-04,10:00:00,Completed,EUR" if header == PAYPAL else "txn,eur"
    path = shop.save("\n".join([header, *(f"{start},{each},{reference}" for each in rows)]))
    assert shop.match(path, "--provider", name, "--apply")["verdicts"] == verdicts
    stage = shop.stage("a")
    if "whose_refund" in verdicts:
        assert (stage.state, stage.provider_ref) == ("unknown", "")
        assert ("a", "differs") in open_cases()
    else:
        assert stage.state == "done"
