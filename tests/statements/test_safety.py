"""A statement must never make a redo look safe while the effect may exist."""

import pytest

from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.models.cases import Case
from reconcile.outcomes import Done, Rejected
from reconcile.proposals import closing, preview
from tests.statements.files import HEADER, as_csv
from tests.statements.shop import open_cases

STRIPE = "balance_transaction_id,currency,gross,reporting_category,source_id"


@pytest.fixture
def selling(shop, notice):
    """Turns the shop to an operation with this name, and gives a function that applies a file to it."""

    def declare(name):
        money = {"amount": "amount", "currency": "currency"}
        shop.operation, shop.account = notice("neither", name=name, stage=money, failures_are_final=True)
        return lambda text: shop.match(shop.save(text), "--provider", name, "--apply")["verdicts"]

    return declare


@pytest.fixture
def risk(person):
    operator = person("approver", "operator")
    return lambda stage: [item.risk_why for item in preview.preview(operator, [stage]).items]


def plain(*rows, more=()):
    return as_csv([[*HEADER.split(","), *more], *rows])


@pytest.mark.parametrize("fault", [None, "drop_reply"], ids=["done", "unknown"])
@pytest.mark.parametrize(
    ("heading", "kind", "cells"),
    [
        ("type", "refund", {"provider_ref": "re_x"}),
        ("Kind", "Reversal", {"provider_ref": ""}),
        ("Transaction type", "Charge back", {}),  # With the payment's own id.
        ("note", "", {"amount": "-10.00"}),
    ],
)
def test_a_failed_refund_does_not_fail_the_payment(shop, selling, fault, heading, kind, cells):
    apply = selling("pay")
    stage = shop.refund("a", fault)
    apply(plain([*shop.row(stage, status="failed", **cells), kind], more=[heading]))
    assert shop.stage("a").state == stage.state
    assert Case.objects.open().exclude(key="").count() == 1


@pytest.mark.parametrize(
    "text",
    [
        STRIPE + ",payment_metadata[ref]\ntxn,eur,10.00,refund_failure,,{}",
        "Date,Time,Status,Currency,Type,Gross,Transaction ID,Invoice Number\n"
        "2026-03-04,10:00:00,Denied,EUR,Payment Reversal,-10.00,X1,{}",
        "refund id,status,reference\nre_x,failed,{}",
    ],
)
def test_a_failed_refund_does_not_fail_the_payment_in_any_layout(shop, selling, text):
    apply = selling("pay")
    assert apply(text.format(shop.refund("a", "drop_reply").reference)) == {"which_try": 1}
    assert shop.stage("a").state == "unknown"


@pytest.mark.parametrize("fault", [None, "drop_reply"], ids=["done", "unknown"])
def test_a_failed_refund_is_not_the_last_status_of_the_payment_whose_id_it_bears(shop, selling, fault):
    apply = selling("pay")
    stage = shop.refund("a", fault)
    rows = [*shop.row(stage), "payment"], [*shop.row(stage, hours=1, status="failed"), "refund"]
    apply(plain(*rows, more=["type"]))
    assert shop.stage("a").state == "done"


@pytest.mark.parametrize(
    ("name", "declared", "kind", "amount", "state"),
    [
        ("pay", None, "payment", "10.00", "failed"),
        ("refund_order", None, "refund", "-10.00", "failed"),
        ("refund_order", None, "", "-10.00", "failed"),
        ("refund_order", None, "refund reversal", "10.00", "unknown"),
        ("give_back", True, "refund", "-10.00", "failed"),
        ("pay_unless_refunded", False, "refund", "-10.00", "unknown"),
    ],
)
def test_a_stages_own_failed_row_counts(shop, selling, name, declared, kind, amount, state):
    apply = selling(name)
    stage = shop.refund("a", "drop_reply")
    stage.definition.refund = declared
    apply(plain([*shop.row(stage, status="failed", amount=amount), kind], more=["type"]))
    assert shop.stage("a").state == state


@pytest.mark.parametrize("fault", [None, "drop_reply"], ids=["done", "unknown"])
def test_a_row_meets_a_persons_ruling_of_failure_as_a_webhook_does(shop, fault):
    by_row, by_webhook = shop.refund("row", fault), shop.refund("webhook", fault)
    for stage in (by_row, by_webhook):
        evidence.take(evidence.Report(stage.id, Rejected("It bounced."), Source.PERSON))
    assert shop.stage("row").state == "failed"
    assert shop.apply(shop.row(by_row))["verdicts"] == {"status": 1}
    evidence.take(evidence.Report(by_webhook.id, Done(provider_ref=shop.row(by_webhook)[1]), Source.WEBHOOK))
    assert shop.stage("row").state == shop.stage("webhook").state != "failed"


@pytest.mark.parametrize(
    "rows",
    [
        [{"amount": ""}],
        [{"status": "on its way"}],
        [{"date": "2026-03-04"}, {"date": "2026-03-04", "status": "failed"}],
        [{"status": "failed"}, {"hours": 1, "amount": "-10.00"}],
    ],
    ids=["no amount", "unclear", "contradictory", "given back"],
)
def test_a_row_that_only_opened_a_case_blocks_a_safe_redo_until_it_is_closed(shop, person, risk, rows):
    listed, other = shop.refund("listed", "reject"), shop.refund("other", "reject")
    failure = shop.row(other, status="failed", amount="3.00")
    shop.apply(*(shop.row(listed, provider_ref="re_1", **cells) for cells in rows), failure)
    assert ("other", "differs") in open_cases()
    assert (risk(listed), risk(other)) == (["unread"], ["refused"])
    closing.close_cases(
        person("operator"), Case.objects.exclude(key=""), "The provider says that it never paid."
    )
    assert risk(listed) == ["refused"]
