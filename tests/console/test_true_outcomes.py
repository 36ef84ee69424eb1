"""Pages about work say no more of what was sent, or will be, than the facts show."""

from datetime import timedelta

import pytest
from django.core.management import call_command

from reconcile import Accepted, Account, Done, Operation, Provider, Unknown
from reconcile.cases import controls
from reconcile.engine import claims
from reconcile.models.cases import Case
from reconcile.models.messages import Alert, Message
from reconcile.proposals import abandoning, approvals, closing, proposing
from reconcile.restores import detection, recovery
from reconcile.worker import inline
from tests.console.reading import field, text_at, told
from tests.console.test_true_sentences import csv_at, hear, page_of
from tests.console.world import _send

pytestmark = pytest.mark.long


@pytest.fixture
def client(client_of):
    return client_of("operator")


def test_a_redo_whose_worker_died_is_neither_sent_nor_sending(world, client):
    record = world.unknown_payout()
    proposal = approvals.approve(world.users["approver"], world.proposed(record), "", "may duplicate")
    assert claims.claim_stage(record.stages.get().id)
    assert "P-7 pay Sending" in text_at(client, "queue/")
    world.clock.sleep(3600)
    assert len(world.bank.effects()) == 1
    assert "P-7 pay Unknown" in text_at(client, "queue/")
    assert "P-7,pay,unknown," in csv_at(client, "queue/csv/")
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "Attempted 1 $1,250.00" in page and "Sent" not in page


def test_a_redo_that_made_no_request_is_not_called_sent(world, client):
    operation = Operation("broken")
    operation.stage(
        lambda call: 1 / 0, name="pay", provider=Provider("far", world.bank.url, dedupes_for=None)
    )
    record = operation.run("k", {}, "acme")
    proposal = approvals.approve(world.users["approver"], world.proposed(record), "", "may duplicate")
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert not world.bank.effects() and "Went wrong" in page and "Sent" not in page


def test_a_paused_redo_is_not_about_to_be_sent(world, client):
    proposal = world.proposed(*world.exhausted(["a"]))
    controls.pause(world.users["operator"], "provider", "mailer")
    approvals.approve(world.users["approver"], proposal)
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert not world.mailer.effects() and "Cleared to send" in page and "About to" not in page


def test_a_corrections_receipt_does_not_deny_the_send_that_followed(world, client):
    record = world.order.start("k", {"to": "x"}, "acme")
    proposal = proposing.propose_amendment(world.users["operator"], record, {"to": "y"}, "Wrong.")
    approvals.approve(world.users["approver"], proposal)
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert len(world.mailer.effects()) == 1
    assert "Recorded It was given the corrected input." in page and "Done 0" not in page


def test_a_proposals_evidence_does_not_take_a_backup_for_the_present(world, client, request):
    record = world.order.start("k", {"to": "x"}, "acme")
    proposal = proposing.propose_amendment(world.users["operator"], record, {"to": "y"}, "Wrong.")
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    assert "Evidence k / ship Unknown" in text_at(client, f"approvals/{proposal.id}/")


def test_a_ruling_promises_no_later_stage_that_has_expired(world, client):
    operation, provider = Operation("pair"), world.payout.stages["pay"].provider
    for name, after in (("first", []), ("second", ["first"])):
        operation.stage(_send, name=name, provider=provider, after=after)
    world.bank.script("drop_reply")
    record = operation.start("k", {}, "acme", expires_at=world.now() + timedelta(minutes=30))
    world.settle()
    world.clock.sleep(3600)
    world.settle()
    first = record.stages.filter(name="first")
    proposal = proposing.propose(world.users["operator"], first, "record", {"outcome": "done"}, "Seen.")
    page = text_at(client, f"approvals/{proposal.id}/")
    approvals.approve(world.users["approver"], proposal)
    world.settle()
    assert len(world.bank.effects()) == 1
    assert "It will count as having happened." in page and "go ahead" not in page and "follow" not in page


def test_a_parent_does_not_deny_that_its_paused_children_need_a_person(world, client):
    basket = Operation("basket")
    basket.children(world.order, name="orders")(lambda call: [{"key": "a", "input": {}}])
    controls.pause(world.users["operator"], "provider", "mailer")
    parent = basket.start("k", {}, "acme")
    world.settle()
    assert "It is held up" in page_of(client, parent.children.get())
    page = page_of(client, parent)
    assert "It waits for its children" in page
    assert "Nothing to do" not in page and "No person is needed" not in page


def test_a_selection_does_not_promise_to_spare_a_later_case_of_the_same_work(world, client):
    record = world.unknown_payout()
    page = client.get("/ops/queue/selection/")
    closing.close_cases(world.users["operator"], world.case_of(record), "Left.")
    for provider_ref in "ab":
        hear(record, Done(provider_ref=provider_ref))
    told(client, "queue/act/", do="acknowledge", case=field(page, "case"))
    assert record.cases.open().get(reason="duplicate").acknowledged_at
    assert "none that arrive later" not in page.text and "and no other work" in page.text


def test_pruned_messages_do_not_mean_that_nobody_was_told(world, client):
    proposal = approvals.approve(world.users["approver"], world.proposed(*world.exhausted(["a"])))
    world.settle()
    path = f"approvals/{proposal.id}/"
    assert "Put in their inbox" in text_at(client, path)
    incident = proposal.operation.cases.get().incident_id
    assert "Put in their inbox" in text_at(client, f"incidents/{incident}/")
    Message.objects.all().delete()
    assert "Who was told No message to show." in text_at(client, f"incidents/{incident}/")


def test_the_overview_does_not_deny_an_alert_that_may_have_arrived(world, client):
    in_doubt = world.unknown_payout()
    alert = {"kind": "opened", "channel": "slack", "status": "undelivered", "created_at": world.now()}
    Alert.objects.create(incident=world.case_of(in_doubt).incident, operation=in_doubt, **alert)
    assert "1 alert is not known to have been delivered." in text_at(client, "")


def test_one_stage_that_stops_a_proposal_is_not_called_several(world, client, configure):
    configure(APPROVALS={"FIRST_BATCH": 1, "CHUNK": 1, "STOP_AFTER": 1})
    proposal = approvals.approve(world.users["approver"], world.proposed(*world.exhausted("abcd")))
    inline.run_due(proposal.items.get(status="granted").operation_id)
    world.mailer.script("reject", times=None)
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "Went wrong 1" in page and "It stopped itself, because at least one stage went wrong." in page


def test_pausing_does_not_claim_the_children_of_children(world, client):
    box, basket = Operation("box"), Operation("basket")
    for parent, child in ((box, world.order), (basket, box)):
        parent.children(child, name="parts")(lambda call: [{"key": "a", "input": {}}])
    controls.pause(world.users["operator"], "provider", "mailer")
    record = basket.start("k", {}, "acme")
    world.settle()
    message = told(client, "providers/pause/", do="pause", scope="record", target=record.id)
    controls.resume(world.users["operator"], "provider", "mailer")
    world.settle()
    assert len(world.mailer.effects()) == 1
    assert message.endswith("This pause does not reach its grandchildren.")


def test_a_refused_undo_is_not_said_to_be_under_way(world, client):
    record = world.order.start("k", {"to": "x"}, "acme")
    world.settle()
    world.mailer.script("reject", times=None)
    approvals.approve(world.users["approver"], abandoning.propose(world.users["operator"], record, "No."))
    world.settle()
    page = page_of(client, record)
    assert "undo_ship was refused" in page and "being undone" not in page


def test_no_attempt_is_promised_for_after_the_work_expires(world, client):
    world.mailer.script("rate_limit", retry_after="600")
    record = world.receipt.start("k", {"to": "x"}, "acme", expires_at=world.now() + timedelta(minutes=5))
    world.settle()
    page = page_of(client, record)
    world.clock.sleep(3600)
    world.settle()
    assert not world.mailer.effects()
    assert "Another attempt" not in page and "after the work’s expiry" in page


def test_work_of_a_failing_account_does_not_deny_that_a_person_is_needed(world, client):
    account = Account("own", base_url=world.bank.url)
    provider = Provider("shared", world.bank.url, dedupes_for=None, accounts=lambda tenant: account)
    operation = Operation("own")
    operation.stage(_send, name="pay", provider=provider)
    world.bank.script("fail", times=None)
    records = [operation.start(str(key), {}, "acme") for key in range(30)]
    world.settle()
    assert Case.objects.open().get(reason="account_failing").next_action == "mend_account"
    page = page_of(client, records[-1])
    assert "No case is open Each stage says" in page and "No person is needed" not in page


def test_an_incident_asks_for_a_person_though_most_of_its_cases_wait(world, client):
    replies = iter([Unknown("Lost.")] * 3 + [Accepted(provider_ref=key) for key in "ab"] + [Unknown("Lost.")])
    operation = Operation("slow")
    provider = Provider("far", world.bank.url, dedupes_for=None)
    operation.stage(lambda call: next(replies), name="pay", provider=provider)
    *redone, left = [operation.run(key, {}, "acme") for key in "abc"]
    for record in redone:
        approvals.approve(world.users["approver"], world.proposed(record), "", "may duplicate")
    world.settle()
    assert [world.case_of(record).next_action for record in redone] == ["wait", "wait"]
    page = text_at(client, f"incidents/{world.case_of(left).incident_id}/")
    assert "Next step Check at the provider" in page
    world.proposed(left)
    other = operation.run("d", {}, "acme")
    page = text_at(client, f"incidents/{world.case_of(other).incident_id}/")
    assert "Cases that need a person and are in no proposal: 1." in page


def test_paused_work_is_not_said_to_go_on(world, client):
    [failed] = world.exhausted(["a"])
    controls.pause(world.users["operator"], "provider", "mailer")
    approvals.approve(world.users["approver"], world.proposed(failed))
    waiting = world.order.start("w", {"to": "x"}, "acme")
    abandoning.propose(world.users["operator"], waiting, "No.")
    pages = [page_of(client, each) for each in (waiting, failed)]
    pages += [csv_at(client, "queue/csv/"), text_at(client, "operations/cancel/?view=pending")]
    assert "proposed to abandon it" in pages[0] and "This cannot be undone." in pages[-1]
    assert [page for page in pages if "goes on" in page or "working on it" in page] == []


def test_a_receipt_does_not_pass_for_the_present(world, client):
    [record] = world.exhausted(["a"])
    proposal = approvals.approve(world.users["approver"], world.proposed(record))
    world.mailer.script("drop_reply")
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert len(world.mailer.effects()) == 1
    assert "Risk when proposed Safe Nothing sent under its present" in page
    assert "are what this proposal recorded at the time" in page


def test_a_void_proposal_does_not_say_what_a_stage_still_is(world, client):
    record = world.unknown_payout()
    proposal = world.proposed(record)
    hear(record, Unknown("Pending."))
    hear(record, Done())
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "had new evidence, and stayed unknown." in page


def test_a_receipt_does_not_deny_a_redo_that_a_restore_may_have_forgotten(world, client, request):
    proposal, backup_at = world.proposed(*world.exhausted(["a"])), world.now()
    approvals.approve(world.users["approver"], proposal)
    request.addfinalizer(detection.forget)
    recovery.declare("ann")
    recovery.confirm_restore("ann", backup_at)
    world.settle()
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "It has no attempt on record" in page and "Left out 1" in page and "Not sent" not in page


def test_the_queue_and_the_overview_do_not_take_a_backup_for_the_present(world, client, request):
    approvals.approve(world.users["approver"], world.proposed(*world.exhausted(["a"])))
    world.mailer.script("rate_limit", retry_after="600")
    world.settle()
    assert "a notify Ready" in text_at(client, "queue/") and "backup" not in text_at(client, "")
    request.addfinalizer(detection.forget)
    recovery.declare("ann")
    assert "a notify Unknown" in text_at(client, "queue/") and "a,notify,unknown," in csv_at(
        client, "queue/csv/"
    )
    for path in ("", "queue/selection/", f"incidents/{Case.objects.order_by('id')[0].incident_id}/"):
        assert "States and totals may be a backup’s." in text_at(client, path)


def test_old_findings_are_not_said_to_be_on_an_operations_page(world, client):
    finding = world.finding()
    closing.close_cases(world.users["operator"], finding, "Left.")
    Case.objects.update(closed_at=world.now() - timedelta(days=40))
    page = text_at(client, "queue/?view=closed")
    assert not finding.operation_id and "No cases here" in page and "days ago are not listed." in page


def test_the_chinese_receipt_counts_stages_and_not_proposals(world, client):
    proposal = approvals.approve(world.users["approver"], world.proposed(*world.exhausted("ab")))
    client.defaults["HTTP_ACCEPT_LANGUAGE"] = "zh-hans"
    assert "提议的阶段 2" in text_at(client, f"approvals/{proposal.id}/")


def test_a_selection_does_not_doubt_money_that_was_confirmed_after_its_case_closed(world, client):
    record = world.unknown_payout()
    closing.close_cases(world.users["operator"], world.case_of(record), "Left.")
    hear(record, Done())
    world.unknown_payout("P-8", amount=100)
    page = text_at(client, "queue/selection/?view=all")
    assert "2 cases selected" in page and "In doubt in open cases, USD $1.00" in page


def test_a_paused_redo_is_not_promised_at_once(world, client, configure):
    configure(ENVIRONMENT="development")
    [record] = world.exhausted(["a"])
    controls.pause(world.users["operator"], "provider", "mailer")
    page = text_at(client, f"approvals/new/?stage={record.stages.get().id}")
    assert "It needs no second person here" in page and "at once" not in page


def test_a_proposal_past_its_expiry_does_not_wait_for_approval(world, client):
    record = world.unknown_payout()
    proposal = world.proposed(record)
    assert "Awaiting approval 1" in text_at(client, "")
    world.clock.sleep(9 * 86400)
    incident = f"incidents/{world.case_of(record).incident_id}/"
    for path in (f"approvals/{proposal.id}/", f"operations/{record.id}/", incident):
        page = text_at(client, path)
        assert "The proposal has expired." in page and "Waiting for approval" not in page
    assert "Awaiting approval 0" in text_at(client, "")
    assert "No proposals here" in text_at(client, "approvals/?view=pending")
    assert "P-7 Expired" in text_at(client, "approvals/?view=ended")


def test_expired_work_waits_neither_for_a_resumption_nor_for_an_earlier_stage(world, client):
    controls.pause(world.users["operator"], "provider", "files")
    record = world.report.start("k", {"to": "x"}, "acme", expires_at=world.now() + timedelta(minutes=5))
    assert "It waits until file is done." in page_of(client, record)
    world.clock.sleep(3600)
    page = page_of(client, record)
    assert "The work has expired." in page and "It waits" not in page and "someone resumes" not in page


def test_a_copy_does_not_deny_what_its_original_may_have_sent(world, client, configure, request):
    record = world.report.start("k", {"to": "x"}, "acme")
    request.addfinalizer(detection.forget)
    recovery.hold()
    configure(ENVIRONMENT="staging")
    recovery.confirm_copy("ann")
    page = page_of(client, record)
    assert "nothing is in doubt. That is as of the backup." in page and "It waits until" not in page
