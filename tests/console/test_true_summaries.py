"""An open proposal tells how its work stands, and one that has ended tells only what was stored."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.urls import reverse

from reconcile import Operation
from reconcile.cases import controls
from reconcile.console.views import proposing as previews
from reconcile.errors import Refused
from reconcile.models import Evidence
from reconcile.models.proposals import Proposal
from reconcile.proposals import abandoning, approvals, proposing, withdrawn_rulings
from reconcile.restores import detection
from tests.console.reading import csv_at, text_at, text_of, told
from tests.console.test_proposal_page import failed_payouts
from tests.console.test_true_flows import approve, client, hold_and_pay, rule, shop, started  # noqa: F401
from tests.console.test_true_proposals import refused_hold
from tests.flows.conftest import MONEY, ORDER

# ruff: noqa: F811


def page_of(client, proposal):
    return text_at(client, f"approvals/{proposal.id}/")


def ruling(world, record, reason="Seen.", **found):
    return proposing.propose(world.users["operator"], record.stages.all(), "record", found, reason)


def test_a_rejected_proposal_makes_no_forecast(world, client, shop):
    page = page_of(client, approvals.reject(world.users["approver"], hold_and_pay(world, shop)))
    assert "What was proposed 1 × sale / hold" in page and "sale / pay" not in page
    for key, found in {"a": {"outcome": "absent"}, "b": {"outcome": "done", "amount": 100}}.items():
        proposal = ruling(world, world.unknown_payout(key), **found)
        page = page_of(client, approvals.reject(world.users["approver"], proposal))
        assert "will count" not in page
    assert "The amount found was $1.00." in page


def test_an_ended_redo_does_not_name_a_recipient_that_was_corrected_later(world, client, shop):
    sale = Operation("sale", amendable=["email"])
    shop.add(sale, "mail", recipient="email")
    shop.fault("reject", "mail")
    record = started(world, sale)
    first = approvals.reject(world.users["approver"], world.proposed(record))
    approve(world, proposing.propose_amendment(world.users["operator"], record, {"email": "b@example.com"}))
    assert "b@example.com" not in page_of(client, first)


def test_a_redo_rests_on_the_ruling_that_counted_when_it_was_proposed(world, client):
    record = world.unknown_payout()
    approve(world, ruling(world, record, "First look.", outcome="absent"))
    first = approvals.reject(world.users["approver"], world.proposed(record))
    world.clock.sleep(60)
    approve(world, ruling(world, record, "Second look.", outcome="failed"))
    assert "never happened: “First look.”" in page_of(client, first)
    second = Evidence.objects.get(source="person", kind="rejected")
    approve(world, withdrawn_rulings.propose(world.users["operator"], second, "Wrong."))
    assert "never happened: “First look.”" in page_of(client, world.proposed(record))


def test_evidence_and_progress_leave_out_a_stage_that_was_taken_out(world, client):
    records = world.exhausted("abcdef")
    proposal = world.proposed(*records)
    proposing.shrink(world.users["approver"], proposal, records[0].stages.all())
    page = page_of(client, proposal)
    assert "Evidence b / notify" in page and "f / notify" in page and "first few" not in page
    page = page_of(client, approvals.approve(world.users["approver"], proposal))
    assert "Redo 5 stages." in page and "0 of 5 finished" in page and "What is proposed" not in page


def test_a_lapsed_proposal_reads_the_same_before_and_after_the_sweep(world, client):
    records = world.exhausted("ab")
    proposal = world.proposed(*records)
    proposing.shrink(world.users["approver"], proposal, records[0].stages.all())
    world.clock.sleep(9 * 86400)
    page = page_of(client, proposal)
    assert "Redo 2 stages. Expired" in page and "b notify – Left out The proposal has expired." in page
    receipt = csv_at(client, f"approvals/{proposal.id}/csv/")
    assert ",dropped,The proposal has expired.," in receipt and "waiting" not in receipt


def expiring(world):
    world.mailer.script("reject")
    record = world.receipt.start("k", {"to": "x"}, "acme", expires_at=world.now() + timedelta(hours=1))
    world.settle()
    return record


def test_an_approver_is_told_that_the_work_has_expired(world, client):
    proposal = world.proposed(record := expiring(world))
    assert "has expired" not in page_of(client, proposal)
    page = text_at(client, f"operations/{record.id}/")
    assert "Settled" not in page and "Expires" in page and "Pause its sends" in page
    world.clock.sleep(7200)
    assert "1 × receipt / notify: The work has expired." in page_of(client, proposal)


def test_the_queue_offers_no_redo_of_work_that_has_expired_since_the_sweep(world, client):
    expiring(world)
    assert "cannot be redone" not in csv_at(client, "queue/csv/")
    world.clock.sleep(7200)
    assert "cannot be redone" in csv_at(client, "queue/csv/")
    assert "cannot be redone" in client.get(reverse("reconcile:queue")).content.decode()


def test_an_emptied_proposal_does_not_deny_its_money(world, client):
    records = failed_payouts(world, 100, 200)
    proposal = world.proposed(*records)
    for record in records:
        controls.cancel(world.users["operator"], record, "Not wanted.")
    assert Proposal.objects.get(id=proposal.id).state == "pending"
    assert "Money proposed $3.00" in page_of(client, proposal)


def test_a_lapsed_action_can_be_proposed_again_before_the_sweep(world, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True)
    record = started(world, sale)
    first = abandoning.propose(world.users["operator"], record)
    world.clock.sleep(9 * 86400)
    assert abandoning.propose(world.users["operator"], record).expires_at > world.now()
    assert Proposal.objects.get(id=first.id).state == "expired"


def test_the_approvers_needed_are_counted_once_and_never_as_none(world, client, configure):
    proposal = world.proposed(*world.exhausted("a"))
    configure(APPROVALS={"RULES": [{"approvers": 2}]})
    assert "Approval It needs 2 approvers. Expires" in page_of(client, proposal)
    approvals.approve(world.users["approver"], proposal)
    configure(APPROVALS={"RULES": []})
    assert "Besides those: It needs 1 approver. Expires" in page_of(client, proposal)


def test_a_correction_of_expired_work_does_not_blame_new_evidence(world, client, client_of, shop):
    sale = refused_hold(shop, amendable=["amount"])
    record = sale.start("k", ORDER, "acme", expires_at=world.now() + timedelta(minutes=30))
    world.settle()
    proposal = proposing.propose_amendment(world.users["operator"], record, {"amount": 5})
    world.clock.sleep(3600)
    told(client_of("approver"), f"approvals/{proposal.id}/", do="approve", digest=proposal.digest)
    page = page_of(client, proposal)
    assert "The work has expired." in page and "ew evidence" not in page


def test_stopping_a_correction_says_that_it_stands(world, client, shop):
    sale = Operation("sale", amendable=["amount"])
    shop.add(sale, "pay", **MONEY)
    shop.fault("reject", "pay")
    proposal = proposing.propose_amendment(world.users["operator"], started(world, sale), {"amount": 5})
    approvals.approve(world.users["approver"], proposal)
    assert "The correction stands" in told(client, f"approvals/{proposal.id}/", do="stop")


def test_a_withdrawal_that_is_out_of_date_or_over_makes_no_forecast(world, client):
    record = world.unknown_payout()
    rule(world, record, "pay", "absent")
    proposal = withdrawn_rulings.propose(
        world.users["operator"], Evidence.objects.get(source="person"), "No."
    )
    rule(world, record, "pay", "done")
    assert "Approving it would make it void." in page_of(client, proposal)
    page = page_of(client, approvals.reject(world.users["approver"], proposal))
    assert "Nothing is sent." not in page


def test_a_proposal_from_the_command_line_names_no_blank_person(world, client, shop, configure):
    configure(ENVIRONMENT="development")
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True)
    proposal = proposing.propose_action("ann", "abandon", {}, key=str(started(world, sale).id))
    assert "Proposed on the command line" in page_of(client, proposal)


def test_an_empty_older_page_does_not_deny_what_waits(world, client_of):
    proposal = world.proposed(*world.exhausted("a"))
    assert "Nothing is waiting" not in text_at(client_of("approver"), f"approvals/?before={proposal.id}")


def test_a_preview_of_what_was_sent_denies_no_send_and_has_its_download(world, client, monkeypatch):
    monkeypatch.setattr(previews, "LISTED", 1)
    records = world.exhausted("ab")
    approve(world, world.proposed(*records))
    page = text_at(client, f"approvals/new/?stage={','.join(str(each.stages.get().id) for each in records)}")
    assert "The download has them all." in page and "Download CSV" in page and "has been sent" not in page


def test_a_redo_of_expired_work_does_not_blame_new_evidence(world, client, client_of, shop):
    record = refused_hold(shop).start("k", ORDER, "acme", expires_at=world.now() + timedelta(minutes=30))
    world.settle()
    proposal = world.proposed(record)
    world.clock.sleep(3600)
    told(client_of("approver"), f"approvals/{proposal.id}/", do="approve", digest=proposal.digest)
    page = page_of(client, proposal)
    assert "The work has expired." in page and "ew evidence" not in page


FINANCE = {"RULES": [{"approvers": 1, "group": "finance"}]}


@pytest.mark.parametrize(("then", "now"), [(FINANCE, {}), ({}, FINANCE)])
def test_the_inbox_follows_a_group_rule_that_came_or_went(world, client_of, configure, then, now):
    configure(APPROVALS=then)
    proposal = world.proposed(*world.exhausted("a"))
    configure(APPROVALS=now)
    client = client_of("approver")
    assert "Nothing is waiting for you" in text_at(client, "approvals/")
    assert "Approval It needs 1 approver from finance. Expires" in page_of(client, proposal)
    assert approvals.why_not_approve(world.users["approver"], proposal)
    world.users["approver"].groups.create(name="finance")
    assert list(approvals.inbox(world.users["approver"])) == [proposal]


def test_one_missing_approver_is_not_told_of_as_two(world, client, configure):
    configure(APPROVALS={"RULES": [{"approvers": 2}, *FINANCE["RULES"]]})
    proposal = approvals.approve(world.users["approver"], world.proposed(*world.exhausted("a")))
    assert "Besides those: It needs 1 approver from finance. Expires" in page_of(client, proposal)


def test_no_send_is_promised_once_the_proposer_has_gone(world, client_of):
    proposal = world.proposed(*world.exhausted("a"))
    User.objects.filter(id=proposal.proposer_id).update(is_active=False)
    page = page_of(client_of("approver"), proposal)
    assert "propose this. Approving it would make it void." in page and "will happen" not in page


def test_a_void_proposal_gives_the_cause_that_ended_it(world):
    first, second = world.exhausted("ab")
    proposal = world.proposed(first, second)
    controls.cancel(world.users["operator"], first, "Not wanted.")
    world.clock.sleep(1)
    proposing.shrink(world.users["approver"], proposal, second.stages.all())
    assert Proposal.objects.get(id=proposal.id).ended_why == "removed"


def with_local_stage(shop):
    sale = Operation("sale", amendable=["amount"])
    sale.stage(lambda call: None, name="book")
    shop.add(sale, "pay", "book", undo=True, **MONEY)
    return sale


def test_a_void_correction_blames_the_stage_that_changed(world, shop):
    record = with_local_stage(shop).start("k", ORDER, "acme", expires_at=world.now() + timedelta(minutes=30))
    proposal = proposing.propose_amendment(world.users["operator"], record, {"amount": 5})
    world.clock.sleep(3600)
    with pytest.raises(Refused, match="The work has expired"):
        approvals.approve(world.users["approver"], proposal)


def test_more_money_to_move_back_is_not_called_new_evidence(world, client, shop):
    record = with_local_stage(shop).start("k", ORDER, "acme")
    proposal = abandoning.propose(world.users["operator"], record)
    correction = proposing.propose_amendment(world.users["operator"], record, {"amount": 5000})
    approvals.approve(world.users["approver"], correction)
    assert "More money could be moved back" in page_of(client, proposal)


def test_a_stage_that_has_failed_is_not_yet_to_be_stopped(world, client, shop):
    shop.fault("reject", "pay")
    page = text_at(client, f"operations/{started(world, with_local_stage(shop)).id}/abandon/")
    assert "is on record as failed." in page and "will be stopped" not in page


def test_a_later_send_is_not_called_new_evidence_about_a_ruling(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "hold", looks_up=False)
    shop.add(sale, "pay", "hold")
    shop.fault("drop_reply", "hold")
    stages, operator = started(world, sale).stages.filter(name="hold"), world.users["operator"]
    done = proposing.propose(operator, stages, "record", {"outcome": "done"}, "Seen.")
    approvals.approve(world.users["approver"], done)
    proposal = withdrawn_rulings.propose(operator, Evidence.objects.get(source="person"), "No.")
    world.settle()
    page = page_of(client, proposal)
    assert "More was sent because of that outcome" in page and "Nothing is sent." not in page


def test_a_ruling_is_not_as_of_a_backup_and_a_correction_admits_its_doubt(world, client, request):
    proposal = ruling(world, world.unknown_payout(), outcome="done")
    record = world.order.start("k", {"to": "x"}, "acme")
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    assert "as of the backup" not in page_of(client, proposal)
    page = text_at(client, f"operations/{record.id}/amend/")
    assert "backup was taken. It gets the corrected input." in page and "Only stages" not in page


def test_a_withdrawal_that_needs_approval_is_not_offered_as_immediate(world, client, configure):
    rule(world, world.unknown_payout(), "pay", "done")
    configure(ENVIRONMENT="staging", APPROVALS={"RULES": [{"approvers": 1, "environment": "*"}]})
    path = reverse("reconcile:withdraw-ruling", args=[Evidence.objects.get(source="person").id])
    assert "Submit Back" in text_of(client.get(path))


def test_a_ruling_on_one_of_two_effects_does_not_promise_a_failure(world, client):
    record = world.charge.start("k", {"amount": 5000, "currency": "USD", "to": "x", "card": "1"}, "acme")
    world.settle()
    stage, operator = record.stages.get(), world.users["operator"]
    world.payments.plant("messages", stage.reference, status="delivered", amount=5000, currency="USD")
    controls.look_up_now(operator, [stage.id])
    world.settle()
    found = {"outcome": "failed", "provider_ref": stage.provider_ref}
    proposal = proposing.propose(operator, [stage.id], "record", found, "Refunded by hand.")
    assert "It does not count as failed while another effect stands." in page_of(client, proposal)
    approve(world, proposal)
    assert record.stages.get().state == "done"
    assert "Record that one effect was reversed." in page_of(client, proposal)


def test_a_stage_that_was_taken_out_is_not_said_to_be_approved(world, client):
    out, kept = world.exhausted("ab")
    proposal = world.proposed(out, kept)
    proposing.shrink(world.users["approver"], proposal, out.stages.all())
    world.clock.sleep(1)
    approve(world, proposal)
    assert "approved proposal" in text_at(client, f"operations/{kept.id}/")
    page = text_at(client, f"operations/{out.id}/")
    assert f"It was taken out of proposal {proposal.id}." in page and "approved proposal" not in page


def test_why_a_redo_was_dropped_is_in_the_readers_language(world, client):
    [record] = world.exhausted("a")
    proposal = approvals.approve(world.users["approver"], world.proposed(record))
    approvals.stop(world.users["operator"], proposal)
    assert "was dropped. A person stopped the proposal." in text_at(client, f"operations/{record.id}/")
    page = client.get(f"/ops/operations/{record.id}/", headers={"Accept-Language": "zh-hans"})
    assert "A person stopped" not in page.text


def test_a_bulk_cancel_says_where_an_undo_can_be_cancelled(world, client, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True)
    record = started(world, sale)
    shop.account.script("reject")
    approve(world, abandoning.propose(world.users["operator"], record))
    page = text_of(
        client.post(
            reverse("reconcile:cancel"), {"do": "preview", "case": record.cases.open().get().id}, follow=True
        )
    )
    assert "Its undos can be cancelled only on its own page." in page
    assert controls.cancel(world.users["operator"], record, "Refunded by hand.") == 1


def test_a_ruling_with_an_id_does_not_promise_to_clear_a_mismatch(world, client):
    record, operator = world.wrong_charge(), world.users["operator"]
    stage = record.stages.get()
    found = {"outcome": "failed", "provider_ref": stage.provider_ref}
    with pytest.raises(Refused, match="If nothing stands at the provider, give no id"):
        proposing.propose(operator, [stage.id], "record", found, "Reversed.")
    approve(world, proposing.propose(operator, [stage.id], "record", found | {"outcome": "done"}, "Right."))
    proposal = proposing.propose(operator, [stage.id], "record", found, "Reversed.")
    page = page_of(client, proposal)
    assert "A mismatch is on record" in page and "will count as failed" not in page
    approve(world, proposal)
    assert record.stages.get().concern == "mismatch"
    rule(world, record, "charge", "failed")
    assert record.stages.get().state == "failed"


def test_withdrawing_a_ruling_puts_the_amount_from_before_a_correction_in_doubt(world, client, shop):
    sale, operator = Operation("sale", amendable=["amount"]), world.users["operator"]
    shop.add(sale, "charge", looks_up=False, **MONEY)
    shop.account.script("drop_reply")
    record = started(world, sale)
    rule(world, record, "charge", "absent")
    shop.account.script("reject")
    approve(world, proposing.propose_amendment(operator, record, {"amount": 7}))
    approve(world, withdrawn_rulings.propose(operator, Evidence.objects.get(kind="absent"), "Wrong one."))
    assert [effect.amount for effect in shop.made()] == [1000]
    assert "€10.00" in text_at(client, "") and "€0.07" not in text_at(client, "")
    page = text_at(client, "queue/")
    assert "It may have happened with an earlier amount." in page and "happened twice" not in page


def test_no_undo_is_promised_for_a_stage_that_has_a_mismatch_on_record(world, client, shop):
    sale, operator = Operation("sale"), world.users["operator"]
    shop.add(sale, "charge", undo=True, looks_up=False, **MONEY)
    shop.account.script("drop_reply")
    stages = (record := started(world, sale)).stages.filter(name="charge")
    approve(world, proposing.propose(operator, stages, "record", {"outcome": "done", "amount": 50}, "Seen."))
    approve(world, abandoning.propose(operator, record))
    assert "cancelled or erased" not in csv_at(client, "queue/csv/")
    assert "The work was abandoned, so this cannot be redone." in csv_at(client, "queue/csv/")
    proposal = proposing.propose(operator, stages, "record", {"outcome": "done"}, "Seen again.")
    assert "No undo is sent for it" in page_of(client, proposal)
    approve(world, proposal)
    assert shop.ledger() == ["charge"]


@pytest.mark.parametrize("undo_is_sent", [True, False])
def test_withdrawing_a_ruling_tells_of_the_undo_that_it_let_go(world, client, shop, undo_is_sent):
    sale, operator = Operation("sale"), world.users["operator"]
    shop.add(sale, "charge", undo=True, **MONEY)
    shop.add(sale, "label", "charge", undo=True, looks_up=False)
    shop.fault("drop_request", "label")
    approve(world, abandoning.propose(operator, record := started(world, sale)))
    if not undo_is_sent:
        controls.pause(operator, "provider", "shop")
    rule(world, record, "label", "absent")
    assert ("undo_charge" in shop.ledger()) == undo_is_sent
    proposal = withdrawn_rulings.propose(operator, Evidence.objects.get(kind="absent"), "Wrong one.")
    assert ("an undo had waited for it" in page_of(client, proposal)) == undo_is_sent
    approve(world, proposal)
    assert record.cases.open().filter(key__startswith="withdrawn:went_on").exists() == undo_is_sent


def test_scheduled_work_is_called_so_on_its_own_page(world, client):
    record = world.receipt.start("later", {"to": "x"}, "acme", run_at=world.now() + timedelta(days=3))
    assert "later Scheduled" in text_at(client, f"operations/{record.id}/")


def test_an_amount_that_was_corrected_before_a_ruling_is_not_put_in_doubt(world, shop):
    sale, operator = Operation("sale", amendable=["amount", "email"]), world.users["operator"]
    shop.add(sale, "charge", looks_up=False, **MONEY)
    shop.account.script("reject")
    record = started(world, sale)
    shop.account.script("drop_reply")
    approve(world, proposing.propose_amendment(operator, record, {"amount": 7}))
    rule(world, record, "charge", "absent")
    approve(world, proposing.propose_amendment(operator, record, {"email": "b@example.com"}))
    approve(world, withdrawn_rulings.propose(operator, Evidence.objects.get(kind="absent"), "Wrong one."))
    assert set(record.cases.open().values_list("amount", flat=True)) == {7}


def test_an_undo_that_never_waited_for_a_stage_is_not_blamed_on_its_ruling(world, shop):
    sale, operator = Operation("sale"), world.users["operator"]
    shop.add(sale, "label", undo=True, looks_up=False)
    shop.add(sale, "charge", undo=True, **MONEY)
    shop.fault("drop_request", "label")
    rule(world, record := started(world, sale), "label", "failed")
    approve(world, abandoning.propose(operator, record))
    approve(world, withdrawn_rulings.propose(operator, Evidence.objects.get(kind="rejected"), "Wrong one."))
    assert "undo_charge" in shop.ledger() and record.stages.get(name="label").state == "unknown"
    assert not record.cases.filter(key__startswith="withdrawn:went_on").exists()


def test_a_ruling_on_an_undo_promises_no_undo_of_it(world, client, shop):
    sale, operator = Operation("sale"), world.users["operator"]
    shop.add(sale, "charge", undo=True, looks_up=False, **MONEY)
    record = started(world, sale)
    shop.account.script("drop_reply")
    approve(world, abandoning.propose(operator, record))
    undo = record.stages.filter(name="undo_charge")
    page = page_of(client, proposing.propose(operator, undo, "record", {"outcome": "done"}, "Seen."))
    assert "Nothing is sent for it." in page and "an undo may be sent" not in page
