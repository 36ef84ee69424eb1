"""What pages say of a proposal is what it will do, or did."""

from datetime import timedelta

from reconcile import Operation, Rejected
from reconcile.cases import controls
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals, proposing
from tests.console.reading import field, text_at, told
from tests.console.test_true_flows import abandon, approve, charge_and_label, client, rule, shop, started  # noqa: F401
from tests.flows.conftest import MONEY, ORDER

# ruff: noqa: F811


def submit_the_draft(client):
    path = f"approvals/{Proposal.objects.get().id}/"
    digest = field(client.get(f"/ops/{path}"), "digest")
    return lambda: told(client, path, do="submit", digest=digest)


def refused_hold(shop, times=1, **options):
    sale = Operation("sale", **options)
    shop.add(sale, "hold")
    shop.add(sale, "pay", "hold", **MONEY)
    shop.fault("reject", "hold", times=times)
    return sale


def test_an_approved_proposal_is_not_said_to_have_needed_no_approval(world, client):
    world.half_done_report()
    press = submit_the_draft(client)
    press()
    assert approvals.approve(world.users["approver"], Proposal.objects.get()).requires
    assert press() == "You have submitted this already."


def test_chinese_does_not_say_that_the_whole_environment_needs_no_approval(world, client, configure):
    configure(ENVIRONMENT="staging", APPROVALS={"RULES": [{"environment": "*", "operation": "payout"}]})
    world.half_done_report()
    client.defaults["HTTP_ACCEPT_LANGUAGE"] = "zh-hans"
    message = submit_the_draft(client)()
    assert world.proposed(world.unknown_payout()).state == "pending"
    assert message == "已提交。此提案无需审批。"


def test_no_send_is_promised_behind_a_stage_that_was_taken_out(world, client):
    record = world.half_done_report()
    path = f"approvals/{proposing.submit(world.users['operator'], Proposal.objects.get()).id}/"
    assert told(client, path, do="shrink", stage=record.stages.get(name="completion").id).endswith(": 2.")
    assert Proposal.objects.get().items.get(stage_name="download").why == "blocked"
    assert "What is proposed 1 × report / download, sent" not in text_at(client, path)


def test_an_incident_blames_no_provider_for_a_local_refusal(world, client):
    books = Operation("books")
    books.stage(lambda call: Rejected("The period is closed."), name="post")
    case = world.case_of(started(world, books))
    assert not case.provider
    assert "our own code" in text_at(client, f"incidents/{case.incident_id}/")


def test_money_that_an_undo_sets_going_is_not_called_undeclared(world, client, shop):
    record = started(world, charge_and_label(shop))
    shop.fault("reject", "undo_label")
    abandon(world, record)
    proposal = world.proposed(record)
    page = text_at(client, f"approvals/{proposal.id}/")
    approve(world, proposal)
    assert record.stages.get(name="undo_charge", state="done").amount
    assert "Other stages of the work declare some." in page


def test_money_of_children_that_follow_is_not_called_undeclared(world, client, shop):
    parcel, box = Operation("parcel"), Operation("box")
    shop.add(parcel, "pay", **MONEY)
    shop.add(box, "hold")
    box.children(parcel, name="parcels", after="hold")(lambda call: [{"key": "a", "input": ORDER}])
    shop.fault("reject", "hold")
    proposal = world.proposed(started(world, box))
    page = text_at(client, f"approvals/{proposal.id}/")
    approve(world, proposal)
    assert shop.ledger() == ["hold", "pay"]
    assert "Other stages of the work declare some." in page


def test_a_void_draft_does_not_deny_its_stage_and_money(world, client):
    record = world.unknown_payout()
    rule(world, record, "pay", "absent")
    draft = Proposal.objects.get(state="draft")
    world.proposed(record)
    assert "Void 1 $1,250.00" in text_at(client, "approvals/?view=ended")
    page = text_at(client, f"approvals/{draft.id}/")
    assert "Redo 1 stage." in page and "$1,250.00" in page


def test_a_programs_draft_is_not_called_a_persons_proposal(world, client):
    record = world.half_done_report()
    draft = Proposal.objects.get()
    proposing.draft_redo(world.users["operator"], record, ["completion"], "Missing.", by="assistant")
    assert not Proposal.objects.exclude(submitted_at=None).exists()
    assert "Another draft or proposal took" in text_at(client, f"approvals/{draft.id}/")


def test_stopping_does_not_deny_the_stages_that_follow_a_finished_redo(world, client, shop):
    sale = refused_hold(shop, times=2)
    records = [sale.start(key, ORDER, "acme") for key in "ab"]
    world.settle()
    controls.pause(world.users["operator"], "record", records[1])
    shop.fault("rate_limit", "pay", retry_after="600")
    proposal = world.proposed(*records)
    approve(world, proposal)
    message, before = told(client, f"approvals/{proposal.id}/", do="stop"), shop.ledger()
    world.clock.sleep(700)
    world.settle()
    assert (before, shop.ledger()) == (["hold"], ["hold", "pay"])
    assert message.endswith("with their retries and later stages.")


def test_the_inbox_does_not_say_that_an_expired_proposal_waits(world, client_of):
    proposal = world.proposed(world.unknown_payout())
    world.settle()
    world.clock.sleep(9 * 86400)
    client = client_of("approver")
    assert "The proposal has expired." in text_at(client, f"approvals/{proposal.id}/")
    assert "Expired" in text_at(client, "inbox/")


def test_expired_work_is_not_promised_a_run_with_corrected_input(world, client, shop):
    sale = refused_hold(shop, amendable=["amount"])
    record = sale.start("k", ORDER, "acme", expires_at=world.now() + timedelta(minutes=30))
    world.settle()
    world.clock.sleep(3600)
    assert "It gets the corrected input." not in text_at(client, f"operations/{record.id}/amend/")
