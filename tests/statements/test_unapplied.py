"""A statement that is matched and not yet applied is stored evidence, which a safe redo must not overtake."""

import pytest

from reconcile.errors import Refused
from reconcile.proposals import approvals, preview, proposing
from reconcile.statements import service, unapplied
from reconcile.statements.finder import Scope
from tests.cases.conftest import fresh


@pytest.fixture
def refused(shop):
    """Two refunds whose redo is safe, on the provider's word that it refused them."""
    return shop.refund("first", "reject"), shop.refund("second", "reject")


@pytest.fixture
def operator(person):
    return person("operator")


@pytest.fixture
def upload(shop, operator):
    return lambda *rows: service.receive(
        operator, "march.csv", [shop.file(*rows).read_bytes()], Scope("refunds")
    )


def reasons(user, stages):
    return [item.risk_why for item in preview.preview(user, stages).items]


@pytest.mark.parametrize(
    ("status", "why", "span"),
    [("succeeded", "unread", unapplied.SPAN), ("pending", "unread", 1), ("failed", "refused", 1)],
)
def test_a_redo_may_duplicate_while_a_preview_lists_its_effect(
    status, why, span, refused, shop, upload, operator, monkeypatch
):
    monkeypatch.setattr(unapplied, "SPAN", span)
    statement = upload(shop.row(refused[0], status=status))
    assert reasons(operator, refused) == [why, "refused"]
    service.match_again(operator, statement)
    assert reasons(operator, refused) == [why, "refused"]
    service.delete(operator, statement)
    assert reasons(operator, refused) == ["refused", "refused"]


@pytest.mark.parametrize("uploaded", ["before the approval", "after the approval"])
def test_a_redo_that_was_safe_is_not_sent_and_the_statement_still_waits_for_a_person(
    uploaded, refused, shop, upload, operator, person, clock, configure
):
    configure(ENVIRONMENT="production")
    stage = refused[0]
    shop.account.plant("messages", stage.reference, amount=1000, currency="EUR")
    proposal = proposing.propose(operator, [stage])
    assert (proposal.risk, proposal.state) == ("safe", "pending")
    if uploaded == "before the approval":
        upload(shop.row(stage))
        with pytest.raises(Refused, match="now may duplicate"):
            approvals.approve(person("approver"), proposal)
    else:
        approvals.approve(person("approver"), proposal)
        upload(shop.row(stage))
    clock.settle(within=60)
    assert (len(shop.account.effects()), fresh(proposal).state) == (1, "void")
    assert shop.stage("first").state == "failed"


def test_a_statement_that_was_applied_stands_in_the_way_no_longer(refused, shop):
    shop.apply(shop.row(refused[0]))
    assert shop.stage("first").state == "done"
    assert unapplied.listed(list(refused)) == set()
