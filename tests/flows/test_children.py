import json
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reconcile import DefinitionError, Done, Operation, Rejected
from reconcile.cases import controls
from reconcile.core.states import Source
from reconcile.engine import claims, evidence, results
from reconcile.engine.batch import locked_batch
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.models.cases import Case
from reconcile.proposals import abandoning, proposing, summary
from reconcile.providers.events import Event
from reconcile.remote import declarations
from reconcile.restores import recovery
from reconcile.retention import erasure
from reconcile.testing.clock import run_to_rest
from reconcile.webhooks import storing
from reconcile.worker import inline
from reconcile.worker.perform import perform
from tests.api.conftest import Caller
from tests.cases.conftest import at_once, fresh
from tests.flows.conftest import MONEY, ORDER
from tests.manual import examples
from tests.support import stage_of, sweep_on_demand


def each_parcel(call):
    for number in range(call.input.get("parcels", 2)):
        yield {"key": f"{call.key}/{number}", "input": {"number": number}}


@pytest.fixture
def order(shop):
    parcel, order = Operation("parcel"), Operation("order")
    shop.add(parcel, "ship", shop.add(parcel, "label", undo=True))
    shop.add(order, "charge", undo=True, **MONEY)
    order.children(parcel, after="charge", name="parcels", limit=3)(each_parcel)
    shop.add(order, "mail", "parcels", undo=True)
    return order


@pytest.fixture
def settled(clock):
    def settle(record):
        clock.settle(within=60)
        return fresh(record)

    return settle


def statuses(record):
    return list(record.children.order_by("key").values_list("status", flat=True))


def reasons():
    return sorted(Case.objects.open().values_list("operation__key", "stage_name", "reason"))


def test_the_next_stage_runs_when_every_child_is_done(shop, order):
    record = run_to_rest(order.start("k", ORDER, "acme"))
    assert (record.status, statuses(record)) == ("done", ["done", "done"])
    assert sorted(shop.ledger()[1:-1]) == ["label", "label", "ship", "ship"] and shop.ledger()[-1] == "mail"
    assert {(child.tenant, child.parent) for child in record.children.all()} == {("acme", record)}
    assert run_to_rest(order.start("none", ORDER | {"parcels": 0})).status == "done"


def test_one_bad_child_is_one_case_and_the_parent_waits_for_it(shop, order, settled, approved, client, staff):
    shop.fault("reject", "k/1")
    record = settled(order.start("k", ORDER))
    assert (record.status, statuses(record)) == ("pending", ["done", "failed"])
    assert reasons() == [("k/1", "label", "rejected")] and shop.made("mail") == []
    with pytest.raises(Refused, match="follows its children"):
        proposing.propose(
            staff.operator, [stage_of(record, "parcels").id], "record", {"outcome": "failed"}, "No."
        )
    bad = record.children.get(key="k/1")
    client.force_login(staff.operator)
    for page, other in ((record, bad), (bad, record)):
        assert f'href="/ops/operations/{other.id}/"' in client.get(f"/ops/operations/{page.id}/").text
    assert "k/0" in client.get(f"/ops/operations/?parent={record.id}").text
    call_command("reconcile", "show", "order", "k", "--json", stdout=(out := StringIO()))
    assert json.loads(out.getvalue())["stages"]["parcels"]["children"] == {"done": 1, "failed": 1}
    assert not erasure.finished().exists()
    approved([stage_of(bad, "label").id])
    assert (settled(record).status, len(shop.made("mail"))) == ("done", 1)


def test_a_child_that_is_reversed_takes_its_parent_back_at_once(order, settled):
    record = settled(order.start("k", ORDER))
    ship = stage_of(record.children.get(key="k/0"), "ship")
    evidence.take(evidence.Report(ship.id, Rejected("Lost.", provider_ref=ship.provider_ref), Source.WEBHOOK))
    assert (fresh(record).status, record.states()["parcels"]) == ("pending", "accepted")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([{"key": n} for n in range(3)], "limit of 2"),
        ([{"key": "a"}, {"key": "a"}], "a key that no other has"),
        ([{"key": "a"}, {"key": "taken"}], "a key that no other has"),
        ([{"key": "a"}, {"key": "b", "tenant": "globex"}], "its parent's tenant"),
        ([{"key": "a"}, {"key": "b", "input": {1: 2}}], "not text"),
        ([{"key": "a"}, "b"], "Item 2"),
        (None, "returned NoneType"),
    ],
)
def test_children_that_cannot_all_start_do_not_start(clock, given, words):
    child, parent = Operation("child"), Operation("parent")
    child.stage(lambda call: None, name="only")
    parent.children(child, name="all", limit=2)(lambda call: given)
    child.start("taken")
    record = parent.run("k")
    assert (record.status, child.records().count()) == ("failed", 1) and words in stage_of(record).last_error


def test_an_operation_cannot_descend_from_itself(order):
    with pytest.raises(DefinitionError, match="its own descendant"):
        order.stages["parcels"].child.children(order)


def test_a_cancel_reaches_the_children_even_while_they_are_being_started(shop, order, settled):
    early, late = (order.start(key, ORDER) for key in ("early", "late"))
    for record in (early, late):
        results.report(perform(claims.claim_stage(stage_of(record).id)))
    claimed = claims.claim_stage(stage_of(early, "parcels").id)
    perform(claims.claim_stage(stage_of(late, "parcels").id))
    for key in ("early", "late"):
        order.cancel(key)
    results.report(perform(claimed))
    assert (settled(early).user_status, statuses(early)) == ("partial", [])
    assert (fresh(late).user_status, statuses(late)) == ("partial", ["cancelled", "cancelled"])
    assert shop.ledger() == ["charge", "charge"]
    assert reasons() == [("early", "parcels", "half_done"), ("late", "parcels", "half_done")]


@pytest.mark.long
def test_pausing_the_parent_holds_its_children(shop, order, settled, staff):
    record = order.run("k", ORDER, wait=0)
    controls.pause(staff.operator, "record", record)
    assert statuses(settled(record)) == ["pending", "pending"] and shop.ledger() == ["charge"]


def test_abandoning_undoes_the_children_before_the_charge(shop, order, settled, staff, approve):
    shop.fault("reject", "ship", times=2)
    record = settled(order.start("k", ORDER))
    proposal = abandoning.propose(staff.operator, record)
    assert "2 × parcel / label is done, and has an undo." in summary.summarise(proposal).sends
    approve(proposal)
    assert shop.ledger()[3:] == ["undo_label", "undo_label", "undo_charge"]
    assert (fresh(record).status, statuses(record), reasons()) == ("undone", ["undone", "undone"], [])
    call_command("reconcile", "erase", "--key", "k", "--yes")
    assert list(OperationRecord.objects.filter(name="parcel").values_list("key", "input")) == [("", {})] * 2


def test_one_parcel_that_has_left_keeps_the_order_from_being_refunded(shop, order, settled):
    shop.fault("reject", "ship")
    record = settled(order.start("k", ORDER))
    order.abandon("k")
    assert (settled(record).user_status, statuses(record)) == ("partial", ["undone", "cancelled"])
    assert shop.made("undo_charge") == [] and reasons() == [("k/1", "ship", "not_undone")]


def test_an_unread_webhook_about_a_child_stops_the_refund(shop, order, settled):
    shop.fault("reject", "ship")
    record = settled(order.start("k", ORDER | {"parcels": 1}))
    order.abandon("k")
    child = record.children.get()
    inline.run_due(child.id)
    assert stage_of(record, "undo_charge").state == "ready"
    storing.store(
        "shop", [Event("e-1", "shipped", Done(provider_ref="late"), stage_of(child, "ship").reference)]
    )
    inline.run_due(record.id)
    assert settled(record).user_status == "partial" and shop.made("undo_charge") == []


def test_a_webhook_about_the_parents_later_stage_stops_a_childs_undo(shop, settled):
    parcel, order = Operation("parcel"), Operation("order")
    shop.add(parcel, "label", undo=True)
    shop.add(order, "ship", order.children(parcel, name="parcels")(each_parcel))
    shop.fault("reject", "ship")
    record = settled(order.start("k", {"parcels": 1}))
    order.abandon("k")
    inline.run_due(record.id)
    child = record.children.get()
    assert child.states()["undo_label"] == "ready"
    storing.store(
        "shop", [Event("e-1", "shipped", Done(provider_ref="late"), stage_of(record, "ship").reference)]
    )
    inline.run_due(child.id)
    assert (shop.ledger(), reasons()) == (["label"], [("k/0", "undo_label", "stalled")])
    settled(record), settled(record)
    assert (shop.ledger(), reasons()) == (
        ["label"],
        [("k", "ship", "not_undone"), ("k/0", "undo_label", "stalled")],
    )


@pytest.mark.long
def test_children_that_a_restore_may_have_forgotten_keep_the_order_from_being_refunded(
    shop, order, settled, approved
):
    record = order.start("k", ORDER)
    results.report(perform(claims.claim_stage(stage_of(record).id)))
    recovery.declare("operator")
    recovery.confirm_restore("operator", record.created_at)
    order.abandon("k")
    assert settled(record).status == "unknown" and reasons() == [("k", "parcels", "unknown")]
    assert shop.ledger() == ["charge"]
    approved([stage_of(record, "parcels").id], "record", {"outcome": "absent"}, "The carrier has none.")
    assert settled(record).status == "undone"


@pytest.mark.long
def test_children_and_grandchildren_wait_for_the_parents_later_stages(shop, settled):
    item, box, order = Operation("item"), Operation("box"), Operation("order")
    shop.add(item, "pick", undo=True)
    box.children(item, name="items")(each_parcel)
    shop.add(order, "invoice", order.children(box, name="boxes")(each_parcel), undo=True)
    record = run_to_rest(order.start("k", {"parcels": 1}))
    order.abandon("k")
    assert settled(record).status == "undone"
    assert shop.ledger() == ["pick", "pick", "invoice", "undo_invoice", "undo_pick", "undo_pick"]


@pytest.mark.postgres
def test_a_child_does_not_wait_for_its_parents_lock_and_the_sweep_tells_the_parent(transactional_db):
    child, parent = Operation("child"), Operation("parent")
    child.stage(lambda call: None, name="only")
    parent.children(child, name="all")(each_parcel)
    record = parent.run("k", {"parcels": 1}, wait=0)
    child_id = record.children.get().id
    with locked_batch() as batch:
        batch.lock([record.id])
        assert at_once(lambda: inline.run_due(child_id)) == [1]
    assert (fresh(record).status, statuses(record)) == ("pending", ["done"])
    sweep_on_demand()
    assert fresh(record).status == "done" and not record.children.get().parent_is_behind


@pytest.mark.long
def test_a_child_costs_the_same_queries_however_many_there_are(clock, monkeypatch):
    # The check for a restore would add a query whenever a second had passed.
    monkeypatch.setattr("reconcile.restores.detection.RECHECK_AFTER", float("inf"))
    child, parent, counts = Operation("child"), Operation("parent"), []
    child.stage(lambda call: None, name="only")
    parent.children(child, name="all")(each_parcel)
    for size in (2, 3, 300):
        first = parent.run(size, {"parcels": size}, wait=0).children.earliest("id")
        with CaptureQueriesContext(connection) as made:
            inline.run_due(first.id)
        counts.append(len(made))
    assert counts[1] == counts[2]  # The first also checks for a restore.


def test_the_manuals_examples_fan_out(new_account, clock, tmp_path):
    account, names = new_account(), {}
    exec(examples("children.md")[0].replace("https://post.example", account.url), names)
    run_to_rest(names["delivery"].start("k", {"goods": ["lamp", "desk"]}))
    assert [effect["kind"] for effect in account.effects()] == ["labels", "labels", "messages"]

    (path := tmp_path / "payroll.toml").write_text(examples("children.md", "toml")[0])
    declarations.load(path)
    caller = Caller()
    number = caller.start("june", "payroll", input={"wages": [{"to": "a"}, {"to": "b"}]})
    inline.run_due(number)
    children = caller.get("/operations", parent_id=number).json()["items"]
    assert [child["key"] for child in children] == ["june/payments/1", "june/payments/0"]
    while claim := caller.poll():
        caller.report(claim, "done")
    assert caller.get(f"/operations/{number}").json()["status"] == "done"
