"""What a page promises after a button is pressed is what then happens."""

from datetime import timedelta

import pytest

from reconcile import Operation
from reconcile.cases import controls
from reconcile.errors import Refused
from reconcile.models.proposals import Proposal
from reconcile.proposals import abandoning, approvals, proposing
from reconcile.restores import confirming, recovery
from tests.console.reading import text_at, told
from tests.console.test_true_flows import abandon, approve, charge_and_label, client, rule, shop, started  # noqa: F401
from tests.flows.conftest import MONEY, ORDER

# ruff: noqa: F811


@pytest.fixture
def half_done(world, shop):
    sale = charge_and_label(shop)
    shop.fault("reject", "label")
    return started(world, sale)


def test_stopping_a_correction_says_that_it_stands(world, client, shop):
    sale = Operation("sale", amendable=["amount"])
    shop.add(sale, "label")
    shop.add(sale, "charge", **MONEY)
    shop.fault("reject", "label")
    shop.fault("rate_limit", "charge", retry_after="600")
    proposal = proposing.propose_amendment(world.users["operator"], started(world, sale), {"amount": 99900})
    approvals.approve(world.users["approver"], proposal)
    assert "The correction stands" in told(client, f"approvals/{proposal.id}/", do="stop")
    world.clock.sleep(700)
    world.settle()
    assert shop.ledger() == ["charge"]


def test_cancelling_does_not_rule_out_an_undo(world, client, shop, half_done):
    path, promise = f"operations/{half_done.id}/", "except to undo work that is abandoned."
    told(client, f"{path}abandon/", reason="Not wanted.")
    assert promise in text_at(client, path)
    assert promise in told(client, path, do="cancel", reason="Not wanted.")
    approve(world, Proposal.objects.get(state="pending"))
    assert shop.ledger() == ["charge", "undo_charge"]


def test_a_second_reason_that_is_not_kept_is_not_called_submitted(client, half_done):
    path = f"operations/{half_done.id}/abandon/"
    assert told(client, path, reason="First.\r\nLine.").startswith("Submitted.")
    assert "your new reason is not recorded" in told(client, path, reason="Second.")
    assert Proposal.objects.get(state="pending").reason == "First.\nLine."


def test_a_ruling_with_another_amount_is_not_headed_done(world, client):
    stages, found = world.unknown_payout().stages.all(), {"outcome": "done", "amount": 1200}
    proposal = proposing.propose(world.users["operator"], stages, "record", found, "Seen.")
    approve(world, proposal)
    page = text_at(client, f"approvals/{proposal.id}/")
    assert stages.get().state == "missing"
    assert "Record that it happened with another amount." in page and "stage as done" not in page


def test_a_redo_dropped_by_a_cancellation_does_not_blame_new_evidence(world, client, half_done):
    approvals.approve(world.users["approver"], world.proposed(half_done))
    told(client, f"operations/{half_done.id}/", do="cancel", reason="Not wanted.")
    page = text_at(client, f"operations/{half_done.id}/")
    assert "The allowed redo was dropped. The work was no longer wanted." in page


def test_an_expired_proposal_is_not_called_open_before_the_sweep(world, client):
    [record] = world.exhausted(["a"])
    world.proposed(record)
    path = f"approvals/new/?stage={record.stages.get().id}"
    assert "in an open proposal" in text_at(client, path)
    world.clock.sleep(25 * 3600)
    assert "Its proposal has expired." in text_at(client, path)
    closing = {"do": "close", "case": world.case_of(record).id, "note": "Fine."}
    assert "Its proposal has expired." in told(client, f"operations/{record.id}/", **closing)


@pytest.fixture
def sale_with_an_abandoned_box(world, shop):
    """The sale, and the box whose `ship` is in doubt and has no undo."""
    box, sale = Operation("box"), Operation("sale")
    shop.add(box, "label", undo=True)
    shop.add(box, "ship", "label", looks_up=False)
    shop.add(sale, "charge", undo=True, **MONEY)
    sale.children(box, name="boxes", after="charge")(lambda call: [{"key": "b", "input": call.input}])
    shop.fault("drop_reply", "ship")
    record = started(world, sale)
    abandon(world, record.children.get())
    return record, record.children.get()


def test_a_refund_behind_an_abandoned_child_is_not_promised(world, client, shop, sale_with_an_abandoned_box):
    record, box = sale_with_an_abandoned_box
    rule(world, box, "ship", "done")
    page = text_at(client, f"operations/{record.id}/abandon/")
    abandon(world, record)
    assert shop.ledger() == ["charge", "label", "ship"]
    assert "box was abandoned earlier" in page and "holds back its parent's earlier undos." in page


def test_a_ruling_that_blocks_the_undos_says_so(world, client, shop, sale_with_an_abandoned_box):
    stages = sale_with_an_abandoned_box[1].stages.filter(name="ship")
    proposal = proposing.propose(world.users["operator"], stages, "record", {"outcome": "done"}, "Seen.")
    page = text_at(client, f"approvals/{proposal.id}/")
    approve(world, proposal)
    assert "undo_label" not in shop.ledger()
    assert "It has no undo, so no more earlier stages are undone." in page


def test_a_ruling_on_cancelled_work_holds_out_no_redo(world, client):
    record = world.unknown_payout()
    told(client, f"operations/{record.id}/", do="cancel", reason="Not wanted.")
    found = {"outcome": "absent"}
    proposal = proposing.propose(world.users["operator"], record.stages.all(), "record", found, "Seen.")
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "It is no longer wanted." in page and "A redo may" not in page


def test_the_form_for_a_ruling_does_not_ask_for_minor_units(world, client):
    stage = world.unknown_payout().stages.get()
    form = {"outcome": "failed", "amount": "4", "evidence": "Seen.", "revision": stage.revision}
    page = client.post(f"/ops/operations/stages/{stage.id}/record/", form).text
    assert "An amount goes only with something that happened." in page


@pytest.mark.parametrize("environment", ["production", "staging"])
def test_another_answer_about_a_restore_is_not_taken_for_the_open_one(world, configure, environment):
    configure(ENVIRONMENT=environment)
    recovery.declare("ann")
    world.clock.sleep(86_400)
    held, user = recovery.hold(), world.users["operator"]
    first = confirming.propose(user, recovery.state_of(held), None, "Seen.")
    for backup_at in (held.since, held.since - timedelta(days=9)):
        with pytest.raises(Refused, match="another answer is open"):
            confirming.propose(user, recovery.state_of(held), backup_at, "Seen.")
    assert Proposal.objects.get().state == first.state


@pytest.mark.parametrize("is_a_childs", [False, True])
def test_a_refund_beside_a_stage_with_no_undo_is_not_promised(world, client, shop, is_a_childs):
    sale, payment = Operation("sale"), Operation("payment")
    shop.add(sale, "mail")
    shop.add(payment if is_a_childs else sale, "charge", undo=True, **MONEY)
    if is_a_childs:
        sale.children(payment, name="charge")(lambda call: [{"key": "p", "input": call.input}])
    shop.add(sale, "ship", "charge")
    shop.fault("reject", "ship")
    record = started(world, sale)
    page = text_at(client, f"operations/{record.id}/abandon/")
    abandon(world, record)
    assert sorted(shop.ledger()) == ["charge", "mail"]
    assert "mail is done, and has no undo. In its operation, only what followed it can be undone." in page


def test_a_refund_behind_an_undo_that_is_held_back_is_not_promised(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "mail")
    shop.add(sale, "charge", "mail", undo=True, **MONEY)
    shop.add(sale, "reserve", undo=True)
    shop.add(sale, "ship", "reserve")
    shop.fault("reject", "ship")
    record = started(world, sale)
    page = text_at(client, f"operations/{record.id}/abandon/")
    abandon(world, record)
    assert sorted(shop.ledger()) == ["charge", "mail", "reserve"]
    assert "mail is done, and has no undo." in page and "will be undone" not in page


def test_a_void_redo_is_not_retold_as_part_of_a_later_abandonment(world, client, half_done):
    proposal = world.proposed(half_done)
    world.clock.sleep(60)
    abandon(world, half_done)
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "Void" in page and "Other stages" not in page


def test_a_ruling_that_ends_cancelled_work_promises_no_later_stage(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", looks_up=False, **MONEY)
    sale.stage(name="book", after="charge")(lambda call: None)
    shop.fault("drop_request", "charge")
    record = started(world, sale)
    controls.cancel(world.users["operator"], record, "Not wanted.")
    stages = record.stages.filter(name="charge")
    proposal = proposing.propose(world.users["operator"], stages, "record", {"outcome": "absent"}, "Seen.")
    page = text_at(client, f"approvals/{proposal.id}/")
    approve(world, proposal)
    assert record.stages.get(name="book").state == "cancelled" and "will follow" not in page


def test_a_proposal_to_abandon_that_is_too_late_says_so(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, **MONEY)
    shop.add(sale, "ship", "charge")
    proposal = abandoning.propose(world.users["operator"], sale.start("k", ORDER, "acme"))
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "Approving it would make it void." in page and "It gets a case" not in page
    with pytest.raises(Refused):
        approve(world, proposal)
    assert Proposal.objects.get().state == "void"


@pytest.fixture
def boxes_then_charge(shop):
    box, sale = Operation("box"), Operation("sale")
    shop.add(box, "ship")
    sale.children(box, name="boxes")(lambda call: [{"key": "b", "input": call.input}])
    shop.add(sale, "charge", "boxes", **MONEY)
    return sale


def test_a_childs_redo_tells_of_the_money_that_its_parent_then_moves(world, client, shop, boxes_then_charge):
    shop.fault("reject", "ship")
    proposal = world.proposed(started(world, boxes_then_charge).children.get())
    page = text_at(client, f"approvals/{proposal.id}/")
    approve(world, proposal)
    assert shop.ledger() == ["ship", "charge"]
    assert "Waiting their turn 1 × sale / charge (€10.00)" in page


def test_pausing_a_batch_says_that_children_go_on(client, boxes_then_charge):
    boxes_then_charge.start("k", ORDER, "acme", batch="june")
    message = told(client, "providers/pause/", do="pause", scope="batch", target="sale/june")
    assert "This pause does not reach their children." in message
