"""What is over keeps its own figures, owner and cause."""

from reconcile.proposals import approvals, proposing
from tests.console.reading import text_at, told


def test_a_proposal_ended_by_a_cancellation_does_not_blame_new_evidence(world, client_of):
    [record] = world.exhausted(["a"])
    proposal = world.proposed(record)
    told(client_of("on-call"), f"operations/{record.id}/", do="cancel", reason="Not wanted.")
    world.settle()
    page = text_at(client_of("operator"), f"approvals/{proposal.id}/")
    assert "Void" in page
    assert "The work was cancelled." in page


def test_a_request_for_approval_keeps_the_size_that_was_asked_for(world, client_of):
    records = world.exhausted(["a", "b", "c"])
    proposal = world.proposed(*records)
    world.settle()
    assert "Redo: receipt. 3 stages." in text_at(client_of("approver"), "inbox/")
    approvals.approve(world.users["approver"], proposal)
    world.mailer.plant("messages", records[0].stages.get().reference, status="delivered")
    told(
        client_of("operator"), f"operations/{records[0].id}/", do="look-up", stage=records[0].stages.get().id
    )
    world.settle()
    assert "Redo: receipt. 3 stages." in text_at(client_of("approver"), "inbox/")


def test_a_rejected_ruling_does_not_say_that_a_sent_stage_has_no_send(world, client_of):
    stages = world.unknown_payout().stages.all()
    proposal = proposing.propose(world.users["operator"], stages, "record", {"outcome": "done"}, "Seen.")
    told(client_of("approver"), f"approvals/{proposal.id}/", do="reject", reason="No.")
    assert len(world.bank.effects()) == 1
    assert "no send on record for this proposal" in text_at(client_of("operator"), "inbox/")


def test_a_resolved_incident_names_the_owner_that_it_had(world, client_of):
    case, client = world.case_of(world.unknown_payout()), client_of("operator")
    told(client, "queue/act/", do="take", case=case.id)
    assert "Owner operator" in text_at(client, f"incidents/{case.incident_id}/")
    told(client, "queue/act/", do="close", case=case.id, note="Fine.")
    world.settle()
    assert "Owner operator" in text_at(client, f"incidents/{case.incident_id}/")


def test_a_closed_case_does_not_borrow_a_later_error(world, client_of):
    [record] = world.exhausted(["a"])
    approvals.approve(world.users["approver"], world.proposed(record))
    world.mailer.script("drop_reply")
    world.settle()
    page = text_at(client_of("operator"), "queue/?view=closed")
    assert "Out of attempts" in page and "The connection closed" not in page


def test_a_persons_evidence_is_not_called_an_error(world, client_of):
    record = world.unknown_payout()
    found = {"outcome": "failed"}
    proposal = proposing.propose(
        world.users["operator"], record.stages.all(), "record", found, "I rang them."
    )
    approvals.approve(world.users["approver"], proposal)
    world.settle()
    assert "The evidence given: I rang them." in text_at(client_of("operator"), f"operations/{record.id}/")


def test_the_download_does_not_put_a_closed_case_back_with_the_engine(world, client_of):
    approvals.approve(world.users["approver"], world.proposed(*world.exhausted(["a"])))
    world.settle()
    file = client_of("operator").get("/ops/queue/csv/?view=closed").getvalue().decode()
    assert ",done," in file
    assert "It is back with the engine." not in file
