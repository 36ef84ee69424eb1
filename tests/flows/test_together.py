"""Undos and children, where they meet restores, withdrawals, cancelling, expiry, masking and erasure."""

from datetime import timedelta

import pytest
from django.core import checks

from reconcile import Done, Operation, Rejected
from reconcile.cases import controls
from reconcile.core.identity import canonical, digest_of, identity_of
from reconcile.core.states import Source
from reconcile.db import clock as engine_clock
from reconcile.engine import evidence
from reconcile.engine.situations import derived_reference
from reconcile.proposals import abandoning, proposing, summary, withdrawn_rulings
from reconcile.restores import recovery
from reconcile.retention import erasure
from reconcile.worker import inline
from tests.api.conftest import Caller
from tests.cases.conftest import fresh
from tests.flows.conftest import MONEY, ORDER
from tests.flows.test_children import reasons
from tests.support import stage_of


def one_parcel(call):
    return [{"key": f"{call.key}/0", "input": {"to": call.input.get("email")}}]


@pytest.fixture
def declare(shop):
    """An order that is charged, has one parcel that cannot be undone, and ends with a mail."""

    def make(**options):
        parcel, order = Operation("parcel"), Operation("order", **options)
        shop.add(parcel, "ship", recipient="to")
        shop.add(order, "charge", undo=True, **MONEY)
        order.children(parcel, after="charge", name="parcels")(one_parcel)
        shop.add(order, "mail", "parcels", may_stay=True)
        return order

    return make


@pytest.fixture
def plain(shop):
    order = Operation("order")
    shop.add(order, "ship", shop.add(order, "charge", undo=True, **MONEY))
    return order


def test_a_forgotten_child_is_looked_up_however_late_it_is_started_again(shop, declare, clock):
    record = declare().start("k", ORDER)
    identity, digest = identity_of("parcel", "", "k/0"), digest_of(canonical({"to": ORDER["email"]}, 999, 9))
    for name, reference in (
        ("charge", stage_of(record).reference),
        ("ship", derived_reference(identity, digest, "ship")),
    ):
        shop.account.plant("messages", reference, stage=f"<{name}>", status="delivered")
    recovery.declare("operator")
    recovery.confirm_restore("operator", record.created_at)
    clock.sleep(2 * 3600)
    clock.settle(within=60)
    assert (fresh(record).status, shop.ledger()) == ("done", ["charge", "ship", "mail"])


@pytest.mark.parametrize("answer", ["lookup", "ruling"])
def test_an_undo_waits_for_the_last_lookup_to_answer(shop, plain, clock, approved, answer):
    shop.fault("drop_request", "ship", times=None)
    record = plain.start("k", ORDER)
    clock.settle(within=60)
    assert record.states()["ship"] in ("missing", "failed")
    shop.account.script("fail", on="lookup", times=None)
    plain.abandon("k")
    clock.settle(within=60)
    assert (shop.ledger(), reasons()) == (["charge"], [("k", "ship", "unknown")])
    if answer == "lookup":
        shop.account.clear_script()
    else:
        approved([stage_of(record, "ship").id], "record", {"outcome": "absent"}, "The carrier has none.")
    clock.settle(within=600)
    assert (fresh(record).status, shop.ledger(), reasons()) == ("undone", ["charge", "undo_charge"], [])


def test_a_failure_that_has_since_succeeded_is_not_refunded_while_lookups_fail(shop, plain, clock):
    shop.fault("drop_request", "ship", times=None)
    record = plain.start("k", ORDER)
    clock.settle(within=60)
    ship = stage_of(record, "ship")
    made = shop.account.plant("messages", ship.reference, stage="<ship>", status="failed")
    evidence.take(evidence.Report(ship.id, Rejected("No van.", provider_ref=made["id"]), Source.WEBHOOK))
    clock.settle(within=60)
    shop.account.set_status(made["id"], "delivered")
    shop.account.script("fail", on="lookup")
    plain.abandon("k")
    clock.settle(within=600)
    assert (shop.ledger(), reasons()) == (["charge", "ship"], [("k", "ship", "not_undone")])


def test_a_charge_of_another_amount_is_not_refunded_by_itself(shop, plain, clock, approved):
    shop.fault("reject", "ship")
    record = plain.start("k", ORDER)
    clock.settle(within=60)
    charge = stage_of(record)
    wrong = Done(provider_ref=charge.provider_ref, amount=100, currency="EUR")
    evidence.take(evidence.Report(charge.id, wrong, Source.WEBHOOK))
    assert record.states()["charge"] == "missing"
    approved([charge.id], "record", {"outcome": "done"}, "We accept the smaller sum.")
    plain.abandon("k")
    clock.settle(within=60)
    assert (shop.ledger(), reasons()) == (["charge"], [("k", "charge", "not_undone")])


def test_an_undo_beside_children_that_cannot_be_undone_fails_the_system_check(shop):
    parcel, order = Operation("parcel"), Operation("order")
    order.children(parcel, name="parcels")(one_parcel)
    shop.add(order, "invoice", "parcels", undo=True)
    shop.add(order, "charge", undo=True, **MONEY)
    shop.add(parcel, "label", undo=True)

    def errors():
        return [each.msg for each in checks.run_checks() if "'parcels'" in each.msg and each.is_serious()]

    assert errors() == []
    shop.add(parcel, "ship", "label")
    (error,) = errors()
    assert "'charge'" in error and "'ship'" in error


@pytest.mark.parametrize("way", ["batch", "bulk"])
def test_cancelling_many_leaves_their_undos_alone(shop, plain, clock, staff, way):
    shop.fault("reject", "ship")
    plain.start_many([{"key": "k", "input": ORDER}], batch="june")
    clock.settle(within=60)
    controls.pause(staff.operator, "record", record := plain.abandon("k"))
    clock.settle(within=60)
    assert record.states()["undo_charge"] == "ready"
    if way == "batch":
        plain.cancel_batch("june")
    else:
        assert controls.cancel_many(staff.operator, [record], "A wrong import.") == 0
    controls.resume(staff.operator, "record", record)
    clock.settle(within=60)
    assert (fresh(record).status, shop.ledger()) == ("undone", ["charge", "undo_charge"])


def test_cancelling_a_parent_leaves_a_childs_undo_alone(shop, plain, clock):
    basket = Operation("basket")
    basket.children(plain, name="orders")(lambda call: [{"key": "k", "input": ORDER}])
    shop.fault("reject", "ship")
    basket.start("b")
    clock.settle(within=60)
    shop.fault("rate_limit", "undo_charge", retry_after="30")
    record = plain.abandon("k")
    clock.settle(within=5)
    assert record.states()["undo_charge"] == "ready"
    basket.cancel("b")
    clock.settle(within=120)
    assert (fresh(record).status, shop.ledger()) == ("undone", ["charge", "undo_charge"])


def test_children_expire_with_their_parent(shop, clock):
    parcel, order = Operation("parcel", expires_after=86_400), Operation("order")
    shop.add(parcel, "ship")
    order.children(parcel, name="parcels")(one_parcel)
    record = order.start("k", expires_at=engine_clock.now() + timedelta(minutes=10))
    clock.sleep(3600)
    clock.settle(within=60)
    assert (fresh(record).status, shop.ledger()) == ("cancelled", [])


@pytest.mark.parametrize("ruled", ["done", "failed"])
def test_a_withdrawal_about_a_child_sends_nothing_of_its_parent(
    shop, declare, clock, staff, approved, approve, ruled
):
    order = declare()
    if ruled == "done":
        shop.fault("reject", "ship")
    record = order.run("k", ORDER, wait=0)
    inline.run_due(record.children.get().id)
    ship = stage_of(record.children.get())
    controls.pause(staff.operator, "record", record)
    clock.settle(within=60)
    approved([ship.id], "record", {"outcome": ruled, "provider_ref": ship.provider_ref or "s-1"}, "By phone.")
    if ruled == "done":
        order.abandon("k")
    controls.resume(staff.operator, "record", record)
    clock.settle(within=60)
    before = shop.ledger()
    proposal = withdrawn_rulings.propose(
        staff.operator, fresh(ship).evidence.get(source="person", kind__in=("done", "rejected")), "A mix-up."
    )
    said = " ".join(withdrawn_rulings.describe(proposal))
    assert approve(proposal).state == "done" and shop.ledger() == before
    assert "its parent would go on" in said and ("k/0", "ship", "withdrawn") in reasons()
    controls.resume(staff.operator, "record", record)
    clock.settle(within=120)
    assert shop.ledger() == [*before, "undo_charge" if ruled == "done" else "mail"]


def test_a_proposal_to_abandon_meets_the_rules_of_children_that_have_yet_to_start(declare, staff):
    proposal = abandoning.propose(staff.operator, declare().start("k", ORDER))
    assert proposal.operation_names == ["order", "parcel"]


def test_what_a_parent_masks_is_hidden_in_its_children(shop, declare, clock, staff, client):
    shop.fault("reject", "ship", reason=f"No such person: {ORDER['email']}")
    record = declare(masked=["email"]).start("k", ORDER)
    clock.settle(within=60)
    child = record.children.get()
    client.force_login(staff.operator)
    proposal = proposing.propose(staff.operator, [stage_of(child).id])
    pages = [client.get(f"/ops/operations/{child.id}/"), Caller().get(f"/operations/{child.id}")]
    assert [page.status_code for page in pages] == [200, 200]
    shown = [*(page.text for page in pages), *summary.summarise(proposal).recipients]
    assert [ORDER["email"] in text for text in shown] == [False] * 3


def test_no_child_is_erased_while_its_parent_has_a_case(shop, clock):
    parcel, order = Operation("parcel"), Operation("order")
    shop.add(parcel, "label", undo=True)
    shop.add(order, "charge", order.children(parcel, name="parcels")(one_parcel), **MONEY)
    shop.fault("reject", "charge")
    record = order.start("k", ORDER)
    clock.settle(within=60)
    assert fresh(record).settled_at and not erasure.finished().exists()


def test_no_grandchild_is_erased_while_the_work_is_open(shop, clock, staff):
    item, box, order = Operation("item"), Operation("box"), Operation("order")
    shop.add(item, "pick", undo=True)
    box.children(item, name="items")(one_parcel)
    shop.add(order, "invoice", order.children(box, name="boxes")(one_parcel))
    record = order.run("k", wait=0)
    controls.pause(staff.operator, "operation", "order")
    clock.settle(within=60)
    assert shop.ledger() == ["pick"] and not erasure.finished().exists()
    controls.resume(staff.operator, "operation", "order")
    clock.settle(within=60)
    assert (fresh(record).status, erasure.finished().count()) == ("done", 3)
