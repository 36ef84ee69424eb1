import re
from datetime import timedelta

import pytest

from reconcile import DefinitionError, Done, Mismatch, Operation, Provider, Rejected, Unknown
from reconcile.cases import controls, notes, triage
from reconcile.core import registry
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.models.access import AuditEntry
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals, closing, proposing
from reconcile.worker import quarantine
from tests.console.reading import text_at, text_of, told
from tests.console.world import CARD
from tests.support import stage_of


def test_the_page_says_what_happens_next_and_what_holds_it_up(world, client_of):
    record, client = world.receipt.start("order-1", {}, "acme"), client_of("operator")
    path = f"operations/{record.id}/"
    assert "The first attempt, due now." in text_at(client, path)
    world.mailer.script("rate_limit", retry_after="1830")
    world.settle()
    assert re.search(r"Another attempt, due in (29|30) min", text_at(client, path))
    assert "It asked us to wait" in text_at(client, "providers/")
    controls.pause(world.users["operator"], "operation", "receipt")
    assert "It is paused" in text_at(client, path)


def test_an_open_breaker_shows_on_the_overview_the_providers_page_and_the_waiting_work(world, client_of):
    provider: Provider = registry.providers["mailer"]
    provider.trip_after, provider.cooldown = 1, 3600
    world.mailer.script("fail", status=503, times=None)
    record, client = world.receipt.start("order-1", {}, "acme"), client_of("operator")
    world.settle()
    assert "Calls to mailer kept failing" in text_at(client, "")
    assert "The breaker is open" in text_at(client, "providers/")
    assert "It waits for mailer to recover" in text_at(client, f"operations/{record.id}/")


def test_the_next_step_is_never_a_redo_that_may_duplicate(world, client_of):
    client = client_of("operator")
    for record in (world.unknown_payout(), world.wrong_charge()):
        assert "Next: redo" not in text_at(client, f"operations/{record.id}/")
    assert "Next: redo completion and download" in text_at(
        client, f"operations/{world.half_done_report().id}/"
    )


def test_a_masked_field_stays_hidden_where_a_provider_echoes_it(world, client_of):
    record, client = world.wrong_charge(), client_of("operator")
    echo = Mismatch(
        f"Card {CARD} differs.", expected={"card": CARD}, found={"card": "4111", "last": [int(CARD)]}
    )
    evidence.take(evidence.Report(stage_of(record).id, echo, Source.WEBHOOK))
    proposal = world.proposed(record)
    for path in (f"operations/{record.id}/", "queue/", "queue/csv/", f"approvals/{proposal.id}/"):
        body = client.get(f"/ops/{path}").getvalue().decode()
        assert "Card •••••• differs." in body and CARD not in body
    assert "card •••••• •••••• Differs" in text_at(client, f"operations/{record.id}/")


def test_work_that_this_release_does_not_know_is_visible_and_its_input_is_not(world, client_of):
    record = world.payout.start("P-1", {"amount": 5, "currency": "USD", "card": CARD}, "acme")
    del registry.operations["payout", 1], registry.handlers[stage_of(record).handler]
    world.at_work()
    world.clock.sleep(600)
    world.settle()
    client = client_of("operator")
    assert "No worker was found for this stage: payout@1/pay:bank" in text_at(client, "providers/")
    page = text_at(client, f"operations/{record.id}/")
    assert "It waits for a worker that knows" in page and CARD not in page


def test_likely_matches_are_offered_as_hints_and_never_as_proof(world, client_of):
    record = world.unknown_payout()
    hint = Unknown(
        "No reference.", details={"likely": [{"provider_ref": "SM1", "why": "Same text."}, "junk"]}
    )
    evidence.take(evidence.Report(stage_of(record).id, hint, Source.LOOKUP))
    body = client_of("operator").get(f"/ops/operations/{record.id}/").text
    assert "Likely matches, not proof" in body and 'href="https://bank.example.com/SM1"' in body
    assert "We do not know whether it happened." in body


def test_an_outcome_written_while_new_evidence_arrived_is_shown_again_and_not_lost(world, client_of):
    stage, client = stage_of(world.unknown_payout()), client_of("operator")
    form = {"outcome": "absent", "evidence": "Not in the dashboard.", "revision": stage.revision - 1}
    refused = client.post(f"/ops/operations/stages/{stage.id}/record/", form)
    assert "The stage changed while" in refused.text and "Not in the dashboard." in refused.text
    assert not Proposal.objects.exists()


def test_a_proposal_whose_facts_changed_says_what_changed_and_offers_no_approval(world, client_of):
    record = world.half_done_report()
    proposal = world.proposed(record)
    world.storage.plant("messages", "R-42-completion", status="delivered")
    controls.look_up_now(world.users["operator"], [stage_of(record, "completion")])
    world.settle()
    page = text_at(client_of("approver"), f"approvals/{proposal.id}/")
    assert "completion went from missing to done" in page and "Approve " not in page


def test_the_page_leads_with_what_happened_and_with_what_the_redo_rests_on(world, client_of):
    page = text_at(client_of("operator"), f"operations/{world.half_done_report().id}/")
    assert "file is done; completion and download are missing; notify is accepted but not confirmed." in page
    assert "A complete lookup, begun after every attempt had ended, found nothing." in page
    assert "It rests on: The declaration that files shows an effect within 0 s" in page
    assert "Propose a redo" not in page and "cannot duplicate anything" not in page


def test_a_stage_gives_its_own_wording_and_facts_as_text(world, client_of):
    filing = Operation("filing", masked=["secret"])
    seen = {"owner": "<b>", "secret": "hunter22"}
    details = {"expected": seen, "found": seen, "filed_at": "2026-01-02T03:04:05+00:00", "odd_at": "soon"}
    filing.stage(
        lambda call: Done(details=details), name="file", wording={"done": "{reference} is 100% {ok}."}
    )
    record = filing.run("F-1", {"secret": "hunter22"})
    page = text_at(client_of("operator"), f"operations/{record.id}/")
    assert f"{stage_of(record).reference} is 100% {{ok}}." in page
    assert "owner <b> Matches secret •••••• Matches" in page and "hunter22" not in page
    assert "filed_at 2026-01-02 03:04:05 UTC" in page and "odd_at soon" in page
    with pytest.raises(DefinitionError, match="'finished', which is not a state"):
        filing.stage(print, wording={"finished": "Filed."})


def test_a_stages_own_wording_is_not_put_in_the_mouth_of_a_ruling(world, client_of):
    world.payout.stages["pay"].wording["done"] = "The bank's books have it."
    record = world.unknown_payout()
    ruling = world.proposed(record, action="record", params={"outcome": "done"}, reason="By phone.")
    approvals.approve(world.users["approver"], ruling)
    page = text_at(client_of("operator"), f"operations/{record.id}/")
    assert "It happened. operator confirmed" in page and "books have it" not in page


def test_a_local_refusal_is_not_blamed_on_a_provider(world, client_of):
    holding = Operation("holding")
    holding.stage(lambda call: Rejected("More than is left."), name="hold")
    record, client = holding.run("H-1"), client_of("operator")
    assert "Our own code refused it" in text_at(client, f"operations/{record.id}/")
    for path in (f"operations/{record.id}/", "queue/", "incidents/", ""):
        assert not re.search("Refused by the provider|provider refused", text_at(client, path))


def test_only_what_can_be_done_is_offered(world, client_of):
    record, client = world.unknown_payout(), client_of("on-call")
    path = f"operations/{record.id}/"
    assert "Look up now" not in text_at(client, path)
    assert 'value="take"' not in client.get(f"/ops/{path}").text
    assert 'value="take"' in client_of("operator").get(f"/ops/{path}").text
    assert told(client, path, do="cancel", reason=" ") == "Say why the work is no longer wanted."
    assert "Nothing more is sent" in told(client, path, do="cancel", reason="Withdrawn.")
    assert 'value="cancel"' not in client.get(f"/ops/{path}").text


def test_an_approved_redo_says_that_it_waits_for_an_earlier_stage(world, client_of):
    record, client = world.half_done_report(), client_of("operator")
    stages = record.stages.filter(state="missing")
    approvals.approve(world.users["approver"], proposing.propose(world.users["operator"], stages))
    assert "The redo is approved, and waits until completion is done." in text_at(
        client, f"operations/{record.id}/"
    )


def test_other_work_on_the_subject_is_listed_within_the_tenant(world, client_of):
    booking = Operation("booking", subject="room")
    booking.stage(lambda call: None, name="book")
    started = {"B-1": (7, "acme"), "B-2": (7, "acme"), "B-3": (8, "acme"), "B-4": (7, "globex")}
    first, *_ = (booking.run(key, {"room": room}, tenant) for key, (room, tenant) in started.items())
    page = text_at(client_of("operator"), f"operations/{first.id}/")
    assert set(re.findall(r"B-\d", page)) == {"B-1", "B-2"}


def test_a_masked_field_is_revealed_once_to_someone_who_may_and_that_is_audited(world, client_of):
    record, client = world.unknown_payout(), client_of("on-call")
    path = f"/ops/operations/{record.id}/"
    assert "Reveal" not in client_of("operator").get(path).text
    assert client_of("operator").post(path, {"do": "reveal", "field": "card"}).status_code == 403
    assert "no masked field" in told(client, f"operations/{record.id}/", do="reveal", field="amount")
    assert f"card {CARD}" in text_of(client.post(path, {"do": "reveal", "field": "card"}))
    assert CARD not in client.get(path).text + str(dict(client.session))
    entries = AuditEntry.objects.filter(action="reveal").values_list("actor", "target", "operation_id")
    assert list(entries) == [("on-call", "card", record.id)]


def test_the_timeline_says_who_when_and_why_and_links_to_bulk_proposals(world, client_of):
    operator, approver = world.users["operator"], world.users["approver"]
    record, other = world.exhausted(["a", "b"])
    rejected = approvals.reject(approver, world.proposed(record, other, reason="Mail is back."), "Not yet.")
    until = world.now().replace(microsecond=0) + timedelta(hours=2)
    triage.snooze(operator, world.case_of(record), until)
    closing.close_cases(operator, world.case_of(record), "Told by phone.")
    approved = approvals.approve(approver, world.proposed(record, other))
    controls.cancel(operator, record, "Order withdrawn.")
    response = client_of("read-only").get(f"/ops/operations/{record.id}/")
    page = text_of(response)
    for event in (
        f"notify operator made proposal {rejected.id}: Redo. Mail is back.",
        f"notify approver rejected proposal {rejected.id}. Not yet.",
        f"notify approver approved proposal {approved.id}.",
        f"operator snoozed the case until {until:%Y-%m-%d %H:%M:%S} UTC.",
        "notify operator closed the case: Reviewed. Told by phone.",
    ):
        assert event in page
    assert re.search(r"notify operator cancelled it\. (Cancelled )?Order withdrawn\.", page)
    assert f'href="/ops/approvals/{approved.id}/"' in response.text


def test_the_timeline_keeps_back_the_words_of_a_proposal_that_reaches_other_tenants(world, client_of):
    [theirs], [other] = world.exhausted(["a"], "globex"), world.exhausted(["b"])
    proposal = world.proposed(theirs, other, reason="Acme asked for it.")
    body = client_of("outsider").get(f"/ops/operations/{theirs.id}/").text
    assert "operator made proposal" in body
    assert "Acme asked" not in body and f"/ops/approvals/{proposal.id}/" not in body


def test_a_double_click_makes_one_note_and_a_line_break_counts_once(world):
    record, operator = world.unknown_payout(), world.users["operator"]
    text = "x\r\n" * (notes.MAX_LENGTH // 2)
    assert notes.add(operator, record, text) == notes.add(operator, record, text)
    world.clock.sleep(120)
    notes.add(operator, record, text)
    assert record.notes.count() == 2


def test_a_stage_that_the_engine_sets_aside_is_not_blamed_on_on_change(world, client_of):
    record = world.receipt.start("order-1", {}, "acme")
    quarantine._park(stage_of(record).id, "ZeroDivisionError")
    page = text_at(client_of("operator"), f"operations/{record.id}/")
    assert world.case_of(record).reason == "stalled"
    assert "The engine could not move this stage on: ZeroDivisionError" in page and "on_change" not in page
