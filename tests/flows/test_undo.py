from datetime import timedelta

import pytest
from django.core.management import call_command

from reconcile import DefinitionError, Operation, Rejected
from reconcile.core.states import Source
from reconcile.db import clock as engine_clock
from reconcile.engine import claims, evidence, results, withdrawal
from reconcile.engine.batch import locked_batch
from reconcile.engine.situations import derived_reference
from reconcile.errors import Refused
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.outcomes import Done
from reconcile.proposals import abandoning, approvals, proposing, summary, withdrawals
from reconcile.providers.events import Event
from reconcile.remote import declarations
from reconcile.restores import recovery
from reconcile.statements import service
from reconcile.statements.finder import Scope
from reconcile.webhooks import storing
from reconcile.worker import inline
from reconcile.worker.perform import perform
from tests.api.conftest import Caller
from tests.cases.conftest import case_of, fresh
from tests.flows.conftest import MONEY, ORDER
from tests.manual import examples
from tests.support import stage_of


@pytest.fixture
def started(shop, clock):
    """`started(fault, stage)` runs an order to rest. Its parcel has no undo, and its mail may stay."""

    def make(fault="reject", stage="ship", times=1, **options):
        order = Operation("order", amendable=["amount", "address"], **options)
        shop.add(order, "reserve", undo=True)
        shop.add(order, "charge", "reserve", undo=True, **MONEY)
        shop.add(order, "receipt", "charge", may_stay=True)
        shop.add(order, "ship", "receipt")
        if fault:
            shop.fault(fault, stage, times=times)
        record = order.start("k", ORDER)
        clock.settle(within=60)
        return fresh(record)

    return make


@pytest.fixture
def abandoned(clock):
    def do(record):
        record.definition.abandon(record.key)
        clock.settle(within=60)
        return fresh(record)

    return do


SOLD = ["reserve", "charge", "receipt"]


def reasons():
    return sorted(Case.objects.open().values_list("stage_name", "reason"))


def test_what_was_done_is_undone_once_in_reverse_order(shop, started, abandoned, staff):
    record = started()
    shop.fault("drop_reply", "undo_charge")
    record = abandoned(abandoned(record))
    assert shop.ledger() == [*SOLD, "undo_charge", "undo_reserve"]
    assert (record.status, record.user_status, reasons()) == ("undone", "undone", [])
    charge, undo = stage_of(record, "charge"), stage_of(record, "undo_charge")
    assert (undo.amount, undo.currency) == (1000, "EUR") and undo.reference != charge.reference
    with pytest.raises(Refused):
        proposing.propose(staff.operator, [stage_of(record, "ship").id])
    with pytest.raises(Refused):
        proposing.propose_amendment(staff.operator, record, {"amount": 1})


def test_an_approved_redo_that_has_not_left_is_dropped(shop, started, abandoned, approved):
    record = started()
    proposal = approved([stage_of(record, "ship").id])
    assert abandoned(record).status == "undone"
    assert "ship" not in shop.ledger() and fresh(proposal).items.get().status == "dropped"


def test_a_parcel_that_has_left_is_not_refunded_until_it_is_back(shop, started, abandoned, approved, clock):
    record = abandoned(started(fault=""))
    assert shop.ledger() == [*SOLD, "ship"] and reasons() == [("ship", "not_undone")]
    assert (record.status, record.user_status) == ("cancelled", "partial")
    approved([stage_of(record, "ship").id], "record", {"outcome": "failed"}, "It came back.")
    clock.settle(within=60)
    assert (fresh(record).status, shop.ledger()[4:], reasons()) == (
        "undone",
        ["undo_charge", "undo_reserve"],
        [],
    )


@pytest.mark.parametrize(("fault", "refunds"), [("drop_reply", 0), ("drop_request", 1)])
@pytest.mark.long
def test_nothing_is_undone_while_a_later_stage_is_in_doubt(shop, started, abandoned, clock, fault, refunds):
    shop.account.script("fail", on="lookup", times=None)
    record = abandoned(started(fault))
    assert (record.status, shop.made("undo_charge")) == ("unknown", [])
    shop.account.clear_script()
    clock.settle(within=600)
    assert (len(shop.made("undo_charge")), len(shop.made("ship"))) == (refunds, 1 - refunds)


def test_a_refusal_that_no_lookup_bears_out_holds_the_refund_for_a_person(
    shop, started, abandoned, approved, clock
):
    shop.account.script("fail", on="lookup", times=None)
    record = abandoned(started())
    assert (shop.ledger(), reasons()) == (SOLD, [("ship", "unknown")])
    approved([stage_of(record, "ship").id], "record", {"outcome": "absent"}, "The carrier has none.")
    clock.settle(within=5)
    assert fresh(record).status == "undone"


def test_a_stage_that_is_being_sent_is_undone_once_it_is_done(shop, clock):
    order = Operation("order")
    shop.add(order, "charge", undo=True)
    record = order.start("k")
    claimed = claims.claim_stage(stage_of(record).id)
    assert order.abandon("k").states() == {"charge": "sending"}
    results.report(perform(claimed))
    clock.settle(within=60)
    assert (shop.ledger(), fresh(record).status) == (["charge", "undo_charge"], "undone")


def test_a_webhook_that_is_stored_and_unread_stops_the_refund(shop, started, clock):
    record = started()
    record.definition.abandon("k")
    ship = stage_of(record, "ship")
    results.report(perform(claims.claim_stage(ship.id)))
    assert stage_of(record, "undo_charge").state == "ready"
    storing.store("shop", [Event("e-1", "shipped", Done(provider_ref="late"), ship.reference)])
    inline.run_due(record.id)
    assert shop.made("undo_charge") == [] and reasons() == [("ship", "not_undone")]


@pytest.mark.long
def test_an_effect_that_turns_up_after_the_undo_is_a_case(started, abandoned):
    record = abandoned(started())
    evidence.take(evidence.Report(stage_of(record, "ship").id, Done(provider_ref="late"), Source.WEBHOOK))
    assert (fresh(record).user_status, reasons()) == ("partial", [("ship", "not_undone")])


@pytest.mark.long
def test_a_withdrawal_that_frees_the_refund_pauses_it(shop, started, abandoned, clock):
    record = started()
    ship = stage_of(record, "ship")
    evidence.take(evidence.Report(ship.id, Done(provider_ref="misread"), Source.STATEMENT))
    abandoned(record)
    rows = list(ship.evidence.filter(source="statement"))
    trial = withdrawals.trial_batch([ship.id])
    freed = withdrawal.sends_set_free(trial, withdrawal.withdraw(trial, rows, "", ""))
    assert [stage.name for stage in freed] == ["undo_charge"] and "undo_charge" not in record.states()
    with locked_batch() as batch:
        batch.lock([record.id])
        withdrawal.finish(batch, withdrawal.withdraw(batch, rows, "operator", "Misread."), "operator")
    clock.settle(within=600)
    assert (record.states()["undo_charge"], shop.ledger()) == ("ready", SOLD)


@pytest.mark.long
def test_an_undo_that_fails_is_a_case_and_is_redone_though_the_work_expired(
    shop, started, abandoned, approved, clock
):
    record = started(expires_after=600, max_calls=12)
    record.definition.still_wanted(lambda call: False)
    clock.sleep(3600)
    shop.fault("reject", "undo_charge")
    record = abandoned(record)
    assert (record.status, record.user_status, shop.ledger()) == ("failed", "partial", SOLD)
    assert (
        reasons() == [("undo_charge", "rejected")]
        and case_of(record, "undo_charge").next_action == "rejected"
    )
    approved([stage_of(record, "undo_charge").id])
    clock.settle(within=60)
    assert (fresh(record).status, shop.ledger()[3:]) == ("undone", ["undo_charge", "undo_reserve"])


def test_the_refund_is_of_the_amount_that_was_charged(shop, started, abandoned, staff, approve):
    record = started()
    shop.fault("reject", "ship")
    approve(proposing.propose_amendment(staff.operator, record, {"amount": 9000}))
    shop.fault("reject", "undo_charge")
    abandoned(record)
    with pytest.raises(Refused, match="was abandoned"):
        proposing.propose_amendment(staff.operator, record, {"amount": 5})
    approve(proposing.propose(staff.operator, [stage_of(record, "undo_charge").id]))
    assert [effect.amount for effect in shop.made("undo_charge")] == [1000]


def test_on_change_may_abandon_and_then_no_case_opens(shop, clock):
    order = Operation("order")
    ship = shop.add(order, "ship", shop.add(order, "charge", undo=True))
    ship.on_change(lambda change: change.state == "failed" and order.abandon(change.key))
    shop.fault("reject", "ship")
    record = order.start("k")
    clock.settle(within=60)
    assert (fresh(record).status, shop.ledger()) == ("undone", ["charge", "undo_charge"])
    assert not Case.objects.exists()


@pytest.mark.long
def test_an_undo_that_a_restore_forgot_is_found_and_not_sent_again(shop, started, abandoned):
    record = started()
    backup_at = engine_clock.now() - timedelta(seconds=1)
    reference = derived_reference(record.identity, record.input_digest, "undo_charge")
    shop.account.plant("messages", reference, stage="<undo_charge>", status="delivered")
    recovery.declare("operator")
    record.definition.abandon("k")
    recovery.confirm_restore("operator", backup_at)
    assert abandoned(record).status == "undone" and len(shop.made("undo_charge")) == 1


def test_a_person_needs_an_approval_and_sees_what_will_be_undone(shop, started, staff, approve, client):
    record = started()
    client.force_login(staff.operator)
    url = f"/ops/operations/{record.id}/abandon/"
    assert url in client.get(f"/ops/operations/{record.id}/").text
    for _click in range(2):
        client.post(url, {"reason": "The buyer rang."})
    proposal = Proposal.objects.get(action="abandon")
    assert (proposal.state, proposal.totals, fresh(record).abandoned_at) == ("pending", {"EUR": 1000}, None)
    assert "order / charge (€10.00) is done, and has an undo." in summary.summarise(proposal).sends
    assert approve(proposal).state == "done" and fresh(record).status == "undone"
    assert "It has been undone by undo_charge." in client.get(f"/ops/operations/{record.id}/").text
    call_command("reconcile", "erase", "--key", "k", "--yes")
    assert fresh(proposal).reason == "" and fresh(record).erased_at


@pytest.mark.long
def test_a_proposal_is_void_if_the_parcel_leaves_while_it_waits(started, staff, approve):
    record = started()
    proposal = abandoning.propose(staff.operator, record)
    approve(proposing.propose(staff.operator, [stage_of(record, "ship").id]))
    with pytest.raises(Refused, match="cannot be undone"):
        approvals.approve(staff.approver, proposal)
    assert (fresh(proposal).state, fresh(record).status) == ("void", "done")


@pytest.mark.long
def test_erased_work_cannot_be_abandoned(started):
    record = started(fault="")
    call_command("reconcile", "erase", "--key", "k", "--yes")
    with pytest.raises(Refused, match="input was erased"):
        record.definition.abandon("k")
    assert record.definition.abandon("another") is None


def test_an_undo_that_could_never_run_is_refused(shop):
    order = Operation("order")
    charge, mail = shop.add(order, "charge", undo=True), shop.add(order, "mail", may_stay=True)
    for stage, words in (
        (charge, "declared twice"),
        (charge.undo_stage, "is an undo itself"),
        (mail, "may stay"),
    ):
        with pytest.raises(DefinitionError, match=words):
            stage.undo(lambda call: Rejected("No."))
    with pytest.raises(DefinitionError, match="not an earlier stage"):
        shop.add(order, "later", charge.undo_stage)


def test_the_manuals_examples_are_undone(new_account, clock, tmp_path):
    account, names = new_account(), {}
    exec(examples("undo.md")[0].replace("https://bank.example", account.url), names)
    account.script("drop_reply")
    clock.settle(within=600)
    charge, refund = account.effects()
    assert refund["body"]["charge"] == charge["id"] and names["booking"].get("b-1", "acme").status == "undone"

    (path := tmp_path / "rental.toml").write_text(examples("undo.md", "toml")[0].replace("bank", "till"))
    declarations.load(path)
    caller = Caller()
    number = caller.start("r-1", "rental")
    caller.report(caller.poll(), "done", provider_ref="d-1")
    assert caller.post(f"/operations/{number}/abandon").json()["status"] == "pending"
    claim = caller.poll()
    assert (claim["stage"], claim["results"]["deposit"]["provider_ref"]) == ("undo_deposit", "d-1")
    caller.report(claim, "done")
    assert caller.get(f"/operations/{number}").json()["user_status"] == "undone"


def upload_listing(user, stage):
    rows = f"reference,id,status\n{stage.reference},late,succeeded\n"
    return service.receive(user, "carrier.csv", [rows.encode()], Scope("shop"))


@pytest.mark.parametrize(("then", "refunds"), [("deleted", 1), ("applied", 0)])
def test_a_statement_that_lists_the_parcel_holds_the_refund(
    shop, started, abandoned, staff, approve, clock, then, refunds
):
    record = started()
    statement = upload_listing(staff.operator, stage_of(record, "ship"))
    abandoned(record)
    clock.settle(within=300)
    assert (shop.ledger(), reasons()) == (SOLD, [("undo_charge", "stalled")])
    assert Case.objects.filter(stage_name="undo_charge").count() == 1
    assert "Apply or delete it" in stage_of(record, "undo_charge").last_error
    if then == "deleted":
        service.delete(staff.operator, statement)
    else:
        approve(service.apply(staff.operator, statement, fresh(statement).digest))
    clock.settle(within=120)
    assert (len(shop.made("undo_charge")), reasons()) == (
        refunds,
        [] if refunds else [("ship", "not_undone")],
    )
