"""An operation's headline, its next step and what it says of cancelling hold in rare states too."""

# ruff: noqa: F811

from datetime import timedelta

import pytest

from reconcile import Operation, Rejected
from reconcile.access import roles
from reconcile.cases import controls, wording
from reconcile.core import registry
from reconcile.errors import Refused
from reconcile.models import Evidence, OperationRecord
from reconcile.models.cases import Case
from reconcile.proposals import amending, approvals, closing, proposing, summary, withdrawn_rulings
from reconcile.restores import holds
from reconcile.retention import erasure
from reconcile.watching import review
from tests.accounts.conftest import bank  # noqa: F401
from tests.accounts.shop import declare
from tests.console.reading import field, text_at, told
from tests.console.test_true_flows import abandon, approve, client, rule, shop, started  # noqa: F401
from tests.flows.conftest import MONEY, ORDER
from tests.watching.conftest import fake  # noqa: F401
from tests.watching.support import TimeLimit


@pytest.fixture
def staff():
    """`fake` asks for it. The world has its own people."""


def page_of(client, record):
    return text_at(client, f"operations/{record.id}/")


def job_of(fake, function):
    fake.run(function, key="job")
    while review.sweep():
        pass
    return OperationRecord.objects.get(key="job")


def box_of(shop, keys, **options):
    parcel, box = Operation("parcel"), Operation("box")
    shop.add(parcel, "post", **options)
    box.children(parcel, name="parcels")(lambda call: [{"key": key} for key in keys])
    return box


def refused_twice(world, shop):
    sale = Operation("sale", amendable=["email"])
    shop.add(sale, "label")
    shop.add(sale, "mail")
    shop.account.script("reject", times=2)
    return started(world, sale)


def test_cancelling_a_child_does_not_speak_for_its_parent(world, client, shop):
    controls.pause(world.users["operator"], "provider", "shop")
    child = started(world, box_of(shop, "ab")).children.get(key="a")
    page, message = page_of(client, child), told(client, f"operations/{child.id}/", do="cancel", reason="No.")
    controls.resume(world.users["operator"], "provider", "shop")
    world.settle()
    assert shop.ledger() == ["post"]
    assert message in page and "in its parent is not sent, unless this turns out to have happened." in message


def test_no_plain_redo_is_offered_of_a_stage_that_missed_a_correction(world, client_of, shop):
    record = refused_twice(world, shop)
    assert "If its input is wrong, correct that" in page_of(client_of("operator"), record)
    proposal = proposing.propose_amendment(world.users["operator"], record, {"email": "b@example.com"})
    approvals.stop(world.users["operator"], approvals.approve(world.users["approver"], proposal))
    for role in ("operator", "read-only"):
        page = page_of(client_of(role), record)
        assert "Next: check label The input has been corrected since it was sent." in page
        assert "propose a redo" not in page


def test_a_correction_is_not_recommended_for_a_stage_that_it_would_leave_out(world, client_of, shop):
    sale = Operation("sale", amendable=["email"])
    shop.add(sale, "label")
    shop.fault("reject", "label")
    record = sale.start("k", ORDER, "acme", expires_at=world.now() + timedelta(hours=1))
    world.settle()
    world.clock.sleep(3700)
    assert "Next: check label The work has expired." in page_of(client_of("read-only"), record)


def test_an_approver_is_not_told_to_propose_what_is_proposed(world, client_of):
    [record] = world.exhausted(["a"])
    world.proposed(record)
    page = page_of(client_of("approver"), record)
    assert "in an open proposal already" in page and "propose a redo" not in page


def test_a_stage_behind_one_in_doubt_is_not_said_to_need_that_redone(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", looks_up=False)
    shop.add(sale, "label", "charge")
    record = sale.adopt("k", ORDER, {"charge": "c", "label": "l"}, "acme")
    world.settle()
    assert "Did not happen. It waits for an earlier stage" in page_of(client, record)
    rule(world, record, "charge", "done")
    assert "Next: redo label" in page_of(client, record)


def test_a_failed_child_that_holds_its_parent_is_not_called_nothing_to_do(world, client, shop):
    parent = started(world, box_of(shop, "a", looks_up=False))
    child = parent.children.get()
    rule(world, child, "post", "failed")
    closing.close_cases(world.users["operator"], child.cases.filter(closed_at=None), "Left.")
    world.settle()
    assert "Nothing to do" not in page_of(client, child)
    page = page_of(client, parent)
    assert "It waits for its children" in page and "redone or cancelled" not in page


def test_a_child_whose_undo_is_to_come_is_not_called_finished(world, client, shop):
    box = box_of(shop, "a", undo=True)
    shop.add(box, "label", "parcels", undo=True)
    parent = started(world, box)
    shop.fault("reject", "undo_label")
    abandon(world, parent)
    page = page_of(client, parent.children.get())
    approve(world, world.proposed(parent))
    assert shop.ledger()[-1] == "undo_post"
    assert "This work is settled." not in page and "It is finished" not in page


def test_children_in_doubt_count_as_cancelled_with_their_parent(world, client, shop, monkeypatch):
    monkeypatch.setattr(controls, "CHUNK", 1)
    shop.fault("drop_reply", "post")
    started(world, box_of(shop, "a", looks_up=False))
    ids = field(client.get("/ops/operations/cancel/?tenant=acme"), "operation")
    message = told(client, "operations/cancel/", do="cancel", operation=ids, reason="No.")
    assert message == "Operations cancelled: 2."


def test_expired_work_is_not_still_to_run(world, client):
    record = world.receipt.start("k", {"to": "x"}, "acme", expires_at=world.now() + timedelta(hours=1))
    world.clock.sleep(3700)
    assert "notify has expired." in page_of(client, record)


def test_the_headline_keeps_an_undo_whose_stage_was_reversed_too(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, looks_up=False)
    record = started(world, sale)
    abandon(world, record)
    assert "charge has been undone." in page_of(client, record)
    rule(world, record, "charge", "failed")
    assert "charge was reversed; undo_charge is done." in page_of(client, record)


def test_a_failed_job_whose_redo_is_stalled_may_still_have_had_effects(world, client, fake):
    record = job_of(fake, lambda: 1 / 0)
    record.stages.update(concern="stalled")
    assert "job Failed The job failed. It may have done part of its work." in page_of(client, record)


def test_a_rejection_is_not_quoted_of_work_that_was_taken_out_first(world, client):
    kept, removed = world.exhausted(["a", "b"])
    proposal = world.proposed(kept, removed)
    proposing.shrink(world.users["operator"], proposal, removed.stages.all())
    approvals.reject(world.users["approver"], proposal, "Paid by cheque.")
    pages = [text_at(client, f"approvals/new/?stage={each.stages.get().id}") for each in (kept, removed)]
    assert ["Paid by cheque." in page for page in pages] == [True, False]


def test_an_expired_proposal_is_not_said_to_wait_for_approval(world, client):
    rule(world, world.unknown_payout(), "pay", "done")
    ruling = Evidence.objects.get(source="person", kind="done")
    proposal = withdrawn_rulings.propose(world.users["operator"], ruling, "Wrong.")
    world.clock.sleep((proposal.expires_at - world.now()).total_seconds() + 1)
    page = text_at(client, f"operations/rulings/{ruling.id}/withdraw/")
    assert "What was wrong with it?" in page and "It is waiting for approval." not in page


def test_an_account_is_among_what_can_be_paused(world):
    with pytest.raises(Refused, match="an account"):
        controls.pause(world.users["operator"], "everything", "")


def advice(record, name):
    return wording.next_action(record.cases.get(stage_name=name, closed_at=None))


def test_a_stage_that_waits_again_has_started(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", looks_up=False)
    shop.add(sale, "label", "charge")
    shop.fault("rate_limit", "label", retry_after="3000")
    record = started(world, sale)
    rule(world, record, "charge", "failed")
    assert record.states()["label"] == "waiting"
    assert "label is still to run." in page_of(client, record)


def test_a_ruling_leaves_no_refusal_to_read(world, client):
    record = world.unknown_payout()
    rule(world, record, "pay", "failed")
    assert "Next: check pay A person recorded that it failed." in page_of(client, record)


def test_a_stage_that_is_not_done_is_not_to_be_recorded_as_failed(world, shop):
    def twice(call):
        shop.send(call)
        shop.send(call)
        return Rejected("Declined.")

    sale = Operation("sale")
    shop.add(sale, "charge", undo=True)
    sale.stage(twice, provider=shop.provider, after="charge")
    record = started(world, sale)
    rule(world, record, "twice", "failed")
    abandon(world, record)
    stage = record.stages.get(name="twice")
    assert stage.concern == "not_undone"
    assert proposing.obstacle(stage, "record", {"outcome": "failed"}) == "is_failed"
    assert advice(record, "twice").startswith("Check what its attempts left behind.")


@pytest.mark.parametrize("books", [lambda call: 1 / 0, lambda call: Rejected("No.")])
@pytest.mark.parametrize("after", [(), "charge"])
def test_cancelling_is_not_advised_where_it_is_refused(world, shop, books, after):
    sale = Operation("sale")
    shop.add(sale, "charge")
    sale.stage(books, name="books", after=after, attempts=1)
    record = started(world, sale)
    assert controls.why_not_cancel(world.users["operator"], record).code == "must_follow"
    assert "propose a redo" in advice(record, "books") and "cancel" not in advice(record, "books")


def test_cancelling_is_still_advised_before_any_effect(world, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", sale.stage(lambda call: 1 / 0, name="books", attempts=1))
    assert advice(started(world, sale), "books").endswith("or cancel the work.")


def test_finished_work_under_another_account_is_not_to_be_cancelled(world, shop):
    sale = Operation("sale")
    shop.add(sale, "charge")
    record = started(world, sale)
    shop.provider.account = "second"
    controls.look_up_now(world.users["operator"], record.stages.all())
    assert advice(record, "charge") == "Put back the provider account that this work began under."


def test_an_approved_redo_that_cannot_be_sent_needs_a_person(world, shop):
    sale = Operation("sale")
    shop.add(sale, "charge")
    shop.fault("reject", "charge")
    record = started(world, sale)
    shop.provider.account = "second"
    approve(world, world.proposed(record))
    assert record.stages.get().facts.grant
    assert advice(record, "charge").startswith("Put back the provider account")


def test_a_job_whose_arguments_are_lost_is_offered_no_redo(world, fake, configure):
    configure(WATCH_MAX_BYTES=5)
    assert "redo" not in wording.next_action(job_of(fake, lambda: 1 / 0).cases.get())


def test_a_repair_that_needed_no_approval_is_not_called_approved(world, client, monkeypatch):
    monkeypatch.setattr("reconcile.proposals.policy.requirements", lambda proposal, moved: [])
    [record] = world.exhausted(["a"])
    world.proposed(record)
    assert "The repair has gone ahead" in page_of(client, record)


def test_nothing_is_left_to_follow_in_purged_work(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True)
    shop.add(sale, "ship", "charge")
    record = started(world, sale)
    sale.abandon("k", tenant="acme")
    world.settle()
    closing.close_cases(world.users["operator"], record.cases.all(), "Left.")
    assert erasure.purge(OperationRecord.objects.all(), [record.id]) == 1
    assert "It is finished, so there is nothing to cancel." in page_of(client, record)


def test_a_reversed_child_that_is_cancelled_no_longer_holds_its_parent(world, shop):
    parent = started(world, box_of(shop, "ab", looks_up=False))
    first, second = parent.children.all()
    for child in (first, second):
        rule(world, child, "post", "failed")
    for child, state in ((first, "accepted"), (second, "cancelled")):
        controls.cancel(world.users["operator"], child)
        assert (child.states(), parent.states()) == ({"post": "failed"}, {"parcels": state})


def test_a_hold_speaks_only_for_reconcile_and_in_the_readers_language(world, client, bank):
    registry.providers.pop("bank")
    declare(bank.url).start("a", tenant="acme")
    holds.begin("A restore was declared.", "ada")
    case = Case.objects.get(reason="calls_held")
    assert wording.next_action(case).endswith("Reconcile sends no work until then.")
    roles.set_preferences(world.users["operator"], language="zh-hans")
    page = text_at(client, "providers/?account=acme")
    assert "ada" in page and "A restore was declared." not in page


def withdraw_ruling(world, kind="done"):
    ruling = Evidence.objects.get(source="person", kind=kind)
    approve(world, withdrawn_rulings.propose(world.users["operator"], ruling, "Wrong."))
    return [case.key.split(":")[1] for case in Case.objects.open().filter(reason="withdrawn")]


def test_a_charge_that_never_happened_is_not_said_to_be_undone(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, looks_up=False)
    shop.fault("drop_request", "charge")
    record = started(world, sale)
    abandon(world, record)
    rule(world, record, "charge", "done")
    withdraw_ruling(world)
    rule(world, record, "charge", "absent")
    assert shop.ledger() == ["undo_charge"] and "has been undone" not in page_of(client, record)


@pytest.mark.parametrize("waits", [True, False])
def test_a_parent_that_went_on_because_of_a_withdrawn_ruling_gets_a_case(world, shop, waits):
    parcel, sale = Operation("parcel"), Operation("sale")
    shop.add(parcel, "ship", looks_up=False)
    sale.children(parcel, name="parcels")(lambda call: [{"key": "p", "input": call.input}])
    shop.add(sale, "charge", *["parcels"] * waits)
    shop.fault("drop_request", "ship")
    rule(world, started(world, sale).children.get(), "ship", "done")
    assert (shop.ledger(), withdraw_ruling(world)) == (["charge"], ["went_on"] * waits)


def test_an_undo_that_followed_a_withdrawn_ruling_on_another_gets_a_case(world, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True)
    shop.add(sale, "label", "charge", undo=True, looks_up=False)
    record = started(world, sale)
    shop.fault("drop_request", "undo_label")
    abandon(world, record)
    rule(world, record, "undo_label", "done")
    assert (shop.ledger()[2:], withdraw_ruling(world)) == (["undo_charge"], ["went_on"])


def test_a_second_correction_shows_what_changes_for_every_stage(world, shop):
    sale, operator = Operation("sale", amendable=["amount"]), world.users["operator"]
    shop.add(sale, "label")
    shop.add(sale, "charge", "label", **MONEY)
    shop.fault("reject", "label")
    record = started(world, sale)
    first = approvals.approve(
        world.users["approver"], proposing.propose_amendment(operator, record, {"amount": 200})
    )
    approvals.stop(operator, first)
    world.settle()
    second = proposing.propose_amendment(operator, record, {"amount": ORDER["amount"]})
    assert summary.summarise(second).differences == [amending.Difference("amount", "200", "1000")]


def test_one_undo_does_not_settle_a_redo_that_rested_on_a_withdrawn_ruling(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, looks_up=False)
    shop.fault("drop_reply", "charge")
    record = started(world, sale)
    rule(world, record, "charge", "absent")
    approve(world, world.proposed(record))
    assert withdraw_ruling(world, "absent") == ["sent_again"]
    assert "may not be wholly undone" in text_at(client, f"operations/{record.id}/abandon/")
    abandon(world, record)
    record.refresh_from_db()
    assert shop.ledger() == ["charge", "charge", "undo_charge"]
    assert (record.status, record.stages.get(name="charge").concern) == ("cancelled", "not_undone")


def test_a_cancel_is_not_called_new_evidence_against_a_ruling(world, client):
    record, operator = world.unknown_payout(), world.users["operator"]
    proposal = proposing.propose(operator, record.stages.all(), "record", {"outcome": "done"}, "Seen.")
    controls.cancel(operator, record)
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "The stage changed after it was proposed." in page and "ew evidence" not in page


def test_cancelling_a_child_with_others_tells_of_its_parent(world, client, shop):
    parcel, sale = Operation("parcel"), Operation("sale")
    shop.add(parcel, "ship")
    sale.children(parcel, name="parcels")(lambda call: [{"key": "p", "input": call.input}])
    shop.add(sale, "charge", "parcels")
    shop.fault("reject", "ship")
    record, warning = started(world, sale), "Work of a parent that waits for these is not sent"
    assert warning in text_at(client, "operations/cancel/?operation=parcel")
    assert warning not in text_at(client, "operations/cancel/")
    said = told(client, "operations/cancel/", do="cancel", operation=record.children.get().id, reason="No.")
    assert warning in said and record.states()["charge"] == "cancelled"


def test_the_next_step_does_not_ask_for_a_redo_that_may_duplicate(world, client, fake):
    record = job_of(fake, lambda: 1 / 0)
    record.cases.update(next_action="redo")
    step = "Next: check what the job did A redo may duplicate, so check what happened before you propose one."
    assert step in page_of(client, record)


def test_search_tells_a_corrected_recipient_from_the_present_one(world, client, shop):
    letter = Operation("letter", amendable=["email"])
    shop.add(letter, "mail", recipient="email")
    shop.account.script("reject")
    record = started(world, letter, {**ORDER, "email": "old@example.com"})
    approve(world, proposing.propose_amendment(world.users["operator"], record, {"email": "new@example.com"}))
    assert "Recipient before a correction starts with it" in text_at(client, "search/?q=old@exam")
    assert "Recipient starts with it" in text_at(client, "search/?q=new@exam")


def test_a_job_that_a_person_recorded_as_failed_is_not_said_to_have_raised(world, client, fake):
    def time_out():
        raise TimeLimit

    record = job_of(fake, time_out)
    failed = {"outcome": "failed"}
    proposal = proposing.propose(world.users["operator"], record.stages.all(), "record", failed, "Seen.")
    assert "the job will count as not done." in text_at(client, f"approvals/{proposal.id}/")
    approve(world, proposal)
    page = page_of(client, record)
    assert "A person recorded that it failed." in page and "Read the traceback" not in page


def test_cancelling_says_that_a_stage_that_is_done_may_yet_be_redone(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", looks_up=False, **MONEY)
    shop.add(sale, "label", "charge")
    shop.fault("reject", "label")
    record = started(world, sale)
    assert "does not bar the redo" in told(client, f"operations/{record.id}/", do="cancel", reason="No.")
    rule(world, record, "charge", "failed")
    assert proposing.obstacle(record.stages.get(name="charge")) == ""
