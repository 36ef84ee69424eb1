"""A draft is shown as it would be submitted now, and a proposal that has ended says what came of it."""

import re

from reconcile import Operation
from reconcile.cases import controls
from reconcile.engine import listeners
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals, preview, proposing
from tests.console.reading import csv_at, field, text_at, told
from tests.console.test_true_flows import approve, client, shop, started  # noqa: F401
from tests.flows.conftest import MONEY

# ruff: noqa: F811


def drafted(world):
    world.half_done_report()
    draft = Proposal.objects.get(state="draft")
    return draft, f"approvals/{draft.id}/"


def list_on_a_statement(monkeypatch):
    """As a statement does that is uploaded and not yet applied. It changes no stage."""
    monkeypatch.setattr(listeners, "unapplied", [lambda stages: {stage.id for stage in stages}])


def test_a_draft_that_is_no_longer_safe_is_not_submitted_as_safe(world, client, monkeypatch):
    draft, path = drafted(world)
    seen = field(client.get(f"/ops/{path}"), "digest")
    assert "Risk Safe" in text_at(client, path)
    list_on_a_statement(monkeypatch)
    assert "The facts have changed" in told(client, path, do="submit", digest=seen)
    assert "Risk May duplicate" in text_at(client, path)
    assert "Safe" not in text_at(client, path) + text_at(client, "approvals/?view=draft")
    told(client, path, do="submit", digest=field(client.get(f"/ops/{path}"), "digest"))
    draft.refresh_from_db()
    assert (draft.state, draft.risk) == ("pending", "may_duplicate")


def test_with_no_approver_such_a_draft_asks_for_the_phrase(world, client, monkeypatch, configure):
    configure(ENVIRONMENT="development")
    _draft, path = drafted(world)
    assert 'name="typed"' not in client.get(f"/ops/{path}").text
    list_on_a_statement(monkeypatch)
    assert 'name="typed"' in client.get(f"/ops/{path}").text


def test_a_draft_with_nothing_to_submit_says_why(world, client, monkeypatch):
    _draft, path = drafted(world)
    monkeypatch.setattr(preview, "is_blocked", lambda *_: True)
    assert re.search(r"<button[^>]* disabled[^>]*>\s*Submit", client.get(f"/ops/{path}").text)
    assert "completion: It waits for an earlier stage" in text_at(client, path)
    assert "Safe" not in text_at(client, path) and ",safe," not in csv_at(client, f"{path}csv/")


def test_a_proposal_whose_redo_failed_is_not_called_done(world, client):
    [record] = world.exhausted(["a"])
    proposal = world.proposed(record)
    world.mailer.script("reject")
    approve(world, proposal)
    assert "Redo 1 stage. Went ahead" in text_at(client, f"approvals/{proposal.id}/")
    assert "Done" not in text_at(client, "approvals/?view=ended")


def test_one_stages_reason_is_not_given_for_the_whole_proposal(world, client):
    cancelled, found = world.exhausted(["a", "b"])
    proposal = world.proposed(cancelled, found)
    controls.cancel(world.users["operator"], cancelled, "Not wanted.")
    world.mailer.plant("messages", found.stages.get().reference, status="delivered")
    approve(world, proposal)
    proposal.refresh_from_db()
    assert set(proposal.items.values_list("why", flat=True)) == {"cancelled", "found"}
    assert (proposal.state, proposal.ended_why) == ("void", "all_left_out")


def test_one_approval_of_two_is_not_called_approved(world, client, configure):
    configure(APPROVALS={"RULES": [{"approvers": 2}]})
    proposal = world.proposed(*world.exhausted(["a"]))
    path = f"approvals/{proposal.id}/"
    approve(world, proposal)
    assert "Approvals given: approver. Besides those: It needs 1 approver." in text_at(client, path)
    approvals.revoke(world.users["operator"], proposal, "")
    assert "Approvals given: approver." in text_at(client, path)


def test_a_correction_whose_redo_is_dropped_is_said_to_stand(world, client, shop):
    sale = Operation("sale", amendable=["email"])
    shop.add(sale, "mail", recipient="email")
    shop.fault("reject", "mail")
    record = started(world, sale)
    proposal = proposing.propose_amendment(world.users["operator"], record, {"email": "b@example.com"})
    approvals.approve(world.users["approver"], proposal, "", "")
    controls.cancel(world.users["operator"], record, "Not wanted.")
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "Void" in page and "The correction stands." in page


def test_a_stopped_proposal_is_not_called_open(world):
    records = world.exhausted(["a"])
    proposal = world.proposed(*records)
    world.mailer.script("rate_limit", retry_after="600")
    approve(world, proposal)
    approvals.stop(world.users["operator"], proposal, "")
    [left] = preview.preview(world.users["operator"], records[0].stages.all()).excluded
    assert left.why == "Its last redo has not ended yet."


def test_a_draft_of_cancelled_work_blames_no_evidence(world, client):
    draft, path = drafted(world)
    controls.cancel(world.users["operator"], draft.operation, "Not wanted.")
    page = text_at(client, path)
    assert "none was left in the draft" in page and "New evidence" not in page


def test_dismissing_a_draft_does_not_revoke_the_proposal_that_it_became(world, client):
    draft, path = drafted(world)
    seen = field(client.get(f"/ops/{path}"), "seen")
    proposing.submit(world.users["operator"], draft)
    assert "The facts have changed" in told(client, path, do="revoke", seen=seen)
    assert Proposal.objects.get().state == "pending"


def test_the_preview_of_cancelling_counts_a_corrected_amount(world, client, shop):
    sale = Operation("sale", amendable=["amount"])
    shop.add(sale, "pay", **MONEY)
    shop.fault("reject", "pay")
    record = started(world, sale)
    controls.pause(world.users["operator"], "record", record)
    approve(world, proposing.propose_amendment(world.users["operator"], record, {"amount": 777_700}))
    assert "7,777.00" in text_at(client, "operations/cancel/")


def test_the_timeline_does_not_say_that_a_stage_which_had_left_was_approved(world, client):
    cancelled, kept = world.exhausted(["a", "b"])
    proposal = world.proposed(cancelled, kept)
    controls.cancel(world.users["operator"], cancelled, "Not wanted.")
    world.clock.sleep(60)
    approve(world, proposal)
    page = text_at(client, f"operations/{cancelled.id}/")
    assert f"It was left out of proposal {proposal.id}. The work was cancelled." in page
    assert "approved proposal" not in page
    assert "approved proposal" in text_at(client, f"operations/{kept.id}/")


def test_an_approval_that_has_expired_clears_nothing_and_keeps_its_time(world, client):
    proposal = world.proposed(*world.exhausted(["a"]))
    controls.pause(world.users["operator"], "provider", "mailer")
    approve(world, proposal)
    world.clock.sleep(26 * 3600)
    for _before_and_after_the_sweep in range(2):
        page = text_at(client, f"approvals/{proposal.id}/")
        assert "The proposal has expired. 2 h ago" in page and "Cleared to send" not in page
        world.settle()


def test_a_proposal_with_no_stage_left_asks_nobody_to_accept_a_risk(world, client_of):
    records = [world.unknown_payout(key) for key in "ab"]
    proposal, approver = world.proposed(*records), client_of("approver")
    controls.cancel_many(world.users["operator"], records, "Not wanted.")
    assert not approvals.inbox(world.users["approver"])
    assert approvals.why_not_approve(world.users["approver"], Proposal.objects.get()).code == "all_left_out"
    assert "second effect" not in text_at(approver, f"approvals/{proposal.id}/")
    assert "$2,500.00" not in text_at(approver, "approvals/?view=pending")
