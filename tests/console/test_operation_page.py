import re

from django.utils.html import strip_tags

from reconcile import Mismatch, Provider, Unknown
from reconcile.cases import controls
from reconcile.core import registry
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.models.proposals import Proposal
from tests.console.world import CARD
from tests.support import stage_of


def text_at(client, path):
    return " ".join(strip_tags(client.get(f"/ops/{path}").text.replace("<", " <")).split())


def test_the_page_says_what_happens_next_and_what_holds_it_up(world, client_of):
    record, client = world.receipt.start("order-1", {}, "acme"), client_of("operator")
    path = f"operations/{record.id}/"
    assert "The first attempt, as soon as a worker is free." in text_at(client, path)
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
    assert "mailer went down" in text_at(client, "")
    assert "The breaker is open" in text_at(client, "providers/")
    assert "It waits for mailer to recover" in text_at(client, f"operations/{record.id}/")


def test_the_next_step_is_never_a_redo_that_may_duplicate(world, client_of):
    client = client_of("operator")
    for record in (world.unknown_payout(), world.wrong_charge()):
        assert "Preview the redo" not in text_at(client, f"operations/{record.id}/")
    assert "Next: redo completion, download" in text_at(client, f"operations/{world.half_done_report().id}/")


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
    assert "No live worker knows this stage: payout@1/pay:bank" in text_at(client, "providers/")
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
    assert "New evidence arrived" in refused.text and "Not in the dashboard." in refused.text
    assert not Proposal.objects.exists()


def test_a_proposal_whose_facts_changed_says_what_changed_and_offers_no_approval(world, client_of):
    record = world.half_done_report()
    proposal = world.proposed(record)
    world.storage.plant("messages", "R-42-completion", status="delivered")
    controls.look_up_now(world.users["operator"], [stage_of(record, "completion")])
    world.settle()
    page = text_at(client_of("approver"), f"approvals/{proposal.id}/")
    assert "completion went from missing to done" in page and "Approve " not in page
