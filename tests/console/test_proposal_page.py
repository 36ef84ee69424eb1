"""A proposal's page and lists say what happened, and not what was asked for."""

import pytest
from django.contrib.auth.models import User

from reconcile import Absent, Done, Operation
from reconcile.access import roles
from reconcile.cases import controls, notes
from reconcile.errors import Refused
from reconcile.proposals import approvals, proposing
from tests.console.reading import text_at, told
from tests.support import stage_of


def failed_payouts(world, *amounts):
    world.bank.script("rate_limit", retry_after="0", times=None)
    given = [{"amount": amount, "currency": "USD", "to": "seller@example.com"} for amount in amounts]
    records = [world.payout.start(f"F-{n}", one, "acme") for n, one in enumerate(given)]
    world.settle()
    world.bank.clear_script()
    return records


def approve(client, proposal):
    return told(client, f"approvals/{proposal.id}/", do="approve", digest=proposal.digest)


def test_it_gives_what_was_proposed_and_what_was_sent_each_with_its_total(world, client_of):
    records, client = failed_payouts(world, 20_000, 30_000, 40_000), client_of("approver")
    proposal = world.proposed(*records)
    controls.cancel(world.users["operator"], records[2], "Paid by cheque.")
    assert approve(client, proposal) == "Your approval is recorded."
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert sum(effect["amount"] for effect in world.bank.effects()) == 50_000
    assert "Redo 2 of 3 stages. Went ahead" in page and "moving" not in page
    assert "2 of 2 finished Proposed 3 $900.00 Attempted 2 $500.00 Done 2 $500.00" in page
    assert "Went ahead 2 $500.00" in text_at(client, "approvals/?view=ended")


def test_with_the_risky_rows_taken_out_the_inbox_and_the_phrase_follow(world, client_of):
    risky, client = world.unknown_payout(), client_of("approver")
    proposal = world.proposed(risky, *failed_payouts(world, 20_000))
    assert "May duplicate 2 $1,450.00" in text_at(client, "approvals/")
    assert "may cause a second effect" in approve(client, proposal)
    proposing.shrink(world.users["approver"], proposal, risky.stages.all())
    assert "Safe 1 $200.00" in text_at(client, "approvals/")
    assert "second effect" not in text_at(client, f"approvals/{proposal.id}/")
    assert approve(client, proposal) == "Your approval is recorded."
    world.settle()
    assert [effect["amount"] for effect in world.bank.effects()] == [125_000, 20_000]


def test_a_stopped_proposal_is_followed_until_its_last_row_ends(world, client_of):
    client = client_of("approver")
    proposal = approvals.approve(world.users["approver"], world.proposed(*world.exhausted(["a", "b"])))
    world.mailer.script("rate_limit", retry_after="600")
    world.settle()
    path = f"approvals/{proposal.id}/"
    assert "Those under way finish" in told(client, path, do="stop")
    assert 'data-live="5"' in client.get(f"/ops/{path}").text
    world.clock.settle(within=1200)
    assert "data-live" not in client.get(f"/ops/{path}").text


def test_a_late_approver_is_told_that_it_was_approved_already(world, client_of):
    world.users["second"] = roles.give(User.objects.create_user("second"), "approver")
    proposal = approvals.approve(world.users["approver"], world.proposed(*world.exhausted(["a"])))
    assert (
        approve(client_of("second"), proposal) == "It was approved already, so your approval is not recorded."
    )


def test_a_void_proposal_does_not_say_that_it_started_or_finished(world, client_of):
    record, client = world.half_done_report(), client_of("approver")
    proposal = proposing.propose(world.users["operator"], stage_of(record, "completion"))
    world.storage.plant("messages", "R-42-completion", status="delivered")
    client.post(f"/ops/approvals/{proposal.id}/", {"do": "approve", "digest": proposal.digest})
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "Void" in page and "It has no attempt on record Proposed 1 Attempted 0" in page
    assert "and started" not in page and "finished" not in page


def test_a_row_says_which_earlier_stage_it_waits_for(world, client_of):
    stages = world.half_done_report().stages.filter(state="missing")
    proposal = approvals.approve(world.users["approver"], proposing.propose(world.users["operator"], stages))
    page = text_at(client_of("approver"), f"approvals/{proposal.id}/")
    assert "download – Waiting The redo is approved, and waits until completion is done." in page


def test_earlier_rejections_and_notes_stand_in_the_preview_and_before_the_approver(world, client_of):
    record = world.unknown_payout()
    first = approvals.reject(world.users["approver"], world.proposed(record), "Bank already paid it.")
    notes.add(world.users["on-call"], record, "The seller says thanks.")
    preview = text_at(client_of("operator"), f"approvals/new/?stage={stage_of(record).id}")
    for page in (preview, text_at(client_of("approver"), f"approvals/{world.proposed(record).id}/")):
        assert f"approver rejected proposal {first.id}." in page and "Bank already paid it." in page
        assert "The seller says thanks." in page


def test_a_ruling_cannot_overrule_our_own_database_or_a_working_lookup(world):
    books = Operation("books")
    books.stage(lambda call: Done(), name="mark").lookup(lambda call: Absent())
    local, external = books.adopt("B-1"), world.half_done_report()
    world.settle()

    def rule(stage, provider_ref=""):
        params = {"outcome": "done", "provider_ref": provider_ref}
        return proposing.propose(world.users["operator"], stage, "record", params, "I saw it.")

    for arguments in ([stage_of(local)], [stage_of(local), "x"], [stage_of(external, "completion")]):
        with pytest.raises(Refused, match="Its lookup shows that it has not happened"):
            rule(*arguments)
    assert rule(stage_of(external, "completion"), "made-by-hand").state == "pending"
