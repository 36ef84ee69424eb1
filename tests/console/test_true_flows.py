"""What pages say of corrections, undos and children is what then happens at the provider."""

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from reconcile import Operation
from reconcile.access import roles
from reconcile.cases import controls
from reconcile.models import Evidence, OperationRecord
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.proposals import abandoning, approvals, proposing, undo_forecast, withdrawn_rulings
from tests.console.reading import field, text_at, told
from tests.flows.conftest import MONEY, ORDER, Shop


@pytest.fixture
def client(client_of):
    return client_of("operator")


@pytest.fixture
def shop(world, new_account):
    return Shop(new_account())


def approve(world, proposal):
    approvals.approve(world.users["approver"], proposal, "", "may duplicate")
    world.settle()


def abandon(world, record):
    approve(world, abandoning.propose(world.users["operator"], record, "Not wanted."))


def rule(world, record, name, outcome):
    stages = record.stages.filter(name=name)
    approve(
        world, proposing.propose(world.users["operator"], stages, "record", {"outcome": outcome}, "Seen.")
    )


def started(world, operation, given=ORDER):
    record = operation.start("k", given, "acme")
    world.settle()
    return record


def charge_and_label(shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, **MONEY)
    shop.add(sale, "label", "charge", undo=True, looks_up=False)
    return sale


def hold_and_pay(world, shop):
    sale = Operation("sale")
    shop.add(sale, "hold")
    shop.add(sale, "pay", "hold", **MONEY)
    shop.fault("reject", "hold")
    return world.proposed(started(world, sale))


def test_a_case_follows_a_corrected_amount(world, client, shop):
    sale = Operation("sale", amendable=["amount"])
    shop.add(sale, "pay", looks_up=False, **MONEY)
    shop.fault("reject", "pay")
    record = started(world, sale)
    shop.fault("drop_reply", "pay")
    approve(world, proposing.propose_amendment(world.users["operator"], record, {"amount": 99_900}, "Wrong."))
    assert [effect.amount for effect in shop.made()] == [99_900]
    assert "In doubt in open cases, EUR €999.00" in text_at(client, "queue/selection/")


def test_money_that_was_never_sent_is_not_in_doubt(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, looks_up=False, **MONEY)
    record = started(world, sale)
    rule(world, record, "charge", "failed")
    abandon(world, record)
    ruling = Evidence.objects.get(source="person", kind="rejected")
    approve(world, withdrawn_rulings.propose(world.users["operator"], ruling, "Wrong."))
    assert shop.ledger() == ["charge"]
    assert dict(record.stages.values_list("name", "state")) == {"charge": "done", "undo_charge": "ready"}
    assert Case.objects.open().get().amount == 1000
    assert "In doubt" not in text_at(client, "queue/selection/")


@pytest.mark.parametrize(("net", "shown"), [(500_000, "€5,000.00"), (1000, "€10.00")])
def test_a_row_of_two_stages_does_not_give_one_amount_as_the_whole(world, client, shop, net, shown):
    sale = Operation("sale")
    shop.add(sale, "fee", looks_up=False, **MONEY)
    shop.add(sale, "pay", looks_up=False, amount="net", currency="currency")
    shop.account.script("drop_reply", times=2)
    started(world, sale, {**ORDER, "net": net})
    assert f"€10.00 {shown}" in text_at(client, "queue/")


def test_no_undo_is_promised_behind_a_stage_that_cannot_be_undone(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, **MONEY)
    shop.add(sale, "ship", "charge")
    shop.add(sale, "points", "ship", undo=True)
    record = started(world, sale)
    page = text_at(client, f"operations/{record.id}/abandon/")
    abandon(world, record)
    assert shop.ledger()[3:] == ["undo_points"]
    assert "points is done, and has an undo. sale / ship is done, and has no undo." in page


def test_a_child_that_cannot_be_undone_does_not_speak_for_the_others(world, shop):
    parcel, box = Operation("parcel"), Operation("box")
    shop.add(parcel, "charge", undo=True, **MONEY)
    shop.add(parcel, "ship", "charge")
    box.children(parcel, name="parcels")(lambda call: [{"key": key, "input": ORDER} for key in "ab"])
    shop.fault("reject", "ship")
    record = started(world, box)
    forecast = undo_forecast.forecast(record)
    abandon(world, record)
    assert shop.ledger().count("undo_charge") == 1
    assert "2 × parcel / charge (€20.00) is done, and has an undo." in forecast
    assert "A child that is not wholly undone holds back its parent's earlier undos." in forecast


def test_cancelling_abandoned_work_does_not_deny_a_later_undo(world, client, shop):
    record = started(world, charge_and_label(shop))
    shop.fault("drop_reply", "undo_label")
    abandon(world, record)
    message = told(client, f"operations/{record.id}/", do="cancel", reason="Keep the money.")
    rule(world, record, "undo_label", "done")
    assert "undo_charge" in shop.ledger() and "Others may follow" in message


def test_what_a_redone_undo_takes_back_is_not_called_untouched(world, client, shop):
    record = started(world, charge_and_label(shop))
    shop.fault("reject", "undo_label")
    abandon(world, record)
    proposal = world.proposed(record)
    page = text_at(client, f"approvals/{proposal.id}/")
    approve(world, proposal)
    assert shop.ledger()[2:] == ["undo_label", "undo_charge"]
    assert "Not touched" not in page and "1 × sale is abandoned, so its stages may yet be undone." in page


def test_money_that_follows_a_redo_is_not_called_undeclared(world, client, shop):
    page = text_at(client, f"approvals/{hold_and_pay(world, shop).id}/")
    assert "Waiting their turn 1 × sale / pay (€10.00)" in page
    assert "Money None declared in this proposal. Other stages of the work declare some." in page


def test_a_correction_that_was_overtaken_promises_no_send(world, client):
    record = world.order.start("k", {"to": "x"}, "acme")
    proposal = proposing.propose_amendment(world.users["operator"], record, {"to": "y"}, "Wrong.")
    world.settle()
    assert record.stages.get().state == "done"
    assert Proposal.objects.get().state == "void"
    assert "What is proposed" not in text_at(client, f"approvals/{proposal.id}/")


def test_children_cancelled_through_their_parent_are_not_left_as_they_were(world, client, shop, monkeypatch):
    monkeypatch.setattr(controls, "CHUNK", 2)  # The same happens with 510 children and no patch.
    parcel, box = Operation("parcel"), Operation("box")
    shop.add(parcel, "post")
    box.children(parcel, name="parcels")(lambda call: [{"key": key} for key in "abc"])
    controls.pause(world.users["operator"], "provider", "shop")
    started(world, box)
    ids = field(client.get("/ops/operations/cancel/?view=pending"), "operation")
    message = told(client, "operations/cancel/", do="cancel", operation=ids, reason="No.")
    assert OperationRecord.objects.filter(status="cancelled").count() == 4
    assert message == "Operations cancelled: 4."


def test_a_second_request_to_abandon_is_not_called_submitted(world, client_of):
    record = started(world, world.order, {"to": "x"})
    abandoning.propose(world.users["operator"], record, "First.")
    message = told(client_of("on-call"), f"operations/{record.id}/abandon/", reason="Second.")
    assert list(Proposal.objects.values_list("proposer_name", "reason")) == [("operator", "First.")]
    assert message == "operator has proposed this already, so your request is not recorded."


def test_a_proposal_that_my_group_has_approved_does_not_wait_for_me(world, configure):
    configure(APPROVALS={"RULES": [{"group": "finance"}, {"group": "legal"}]})
    colleague = roles.give(User.objects.create_user("colleague"), "approver")
    Group.objects.create(name="finance").user_set.add(colleague, world.users["approver"])
    proposal = approvals.approve(world.users["approver"], world.proposed(*world.exhausted(["a"])))
    client = Client()
    client.force_login(colleague)
    assert "It needs an approver from the group legal." in text_at(client, f"approvals/{proposal.id}/")
    assert "Nothing is waiting for you" in text_at(client, "approvals/")


def test_the_review_says_that_children_complete_their_parents_stage(client):
    parcels = text_at(client, "review/").partition(" parcels operations/")[2].partition("Drills")[0]
    assert "When all its children are done" in parcels


def test_a_page_from_before_the_work_was_abandoned_cannot_cancel_its_undos(world, client, shop):
    shop.fault("reject", "label")
    record = started(world, charge_and_label(shop))
    path = f"operations/{record.id}/"
    assert 'name="seen" value="not abandoned"' in client.get(f"/ops/{path}").text
    approvals.approve(world.users["approver"], abandoning.propose(world.users["operator"], record, "No."))
    said = told(client, path, do="cancel", reason="No.", seen="not abandoned")
    world.settle()
    record.refresh_from_db()
    assert "The facts have changed" in said and record.status == "undone"
