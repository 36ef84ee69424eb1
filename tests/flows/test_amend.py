import pytest
from django.core.management import call_command

from reconcile import DefinitionError, InvalidInput, KeyConflict, Operation
from reconcile.cases import controls
from reconcile.core import registry
from reconcile.core.amendments import amended, amendment_for
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.errors import Refused
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.outcomes import Done
from reconcile.proposals import approvals, proposing, summary
from tests.api.conftest import Caller
from tests.cases.conftest import case_of, fresh
from tests.flows.conftest import ORDER, Shop, order_of
from tests.manual import examples
from tests.support import stage_of

GOOD = {"address": {"zip": "53111", "city": "Bonn"}}


@pytest.fixture
def refused(shop, clock):
    """An order whose card was charged, and whose label was refused."""

    def make(stage="label", **options):
        shop.fault("reject", stage)
        record = order_of(shop, **options).start("k", ORDER)
        clock.settle(within=60)
        return fresh(record)

    return make


def test_what_is_left_runs_with_the_correction_under_a_fresh_key(shop, refused, staff, approve):
    record = refused()
    before = stage_of(record, "label").reference
    proposal = proposing.propose_amendment(staff.operator, record, GOOD)
    told = summary.summarise(proposal)
    assert [vars(row) for row in told.differences] == [
        {"field": "address.zip", "before": "00000", "after": "53111"}
    ]
    assert told.recipients == ["53111"] and shop.ledger() == ["charge"]
    assert approve(proposal).state == "done"
    sent = [(effect.stage, effect.address["zip"]) for effect in shop.made()]
    assert sent == [("charge", "00000"), ("label", "53111"), ("mail", "53111")]
    assert shop.made("label")[0].ref != before and not Case.objects.open().exists()
    record = fresh(record)
    assert (record.status, record.input, record.current_input) == ("done", ORDER, ORDER | GOOD)
    assert stage_of(record, "charge").input == ORDER
    assert record.definition.start("k", ORDER).id == record.id
    with pytest.raises(KeyConflict):
        record.definition.start("k", ORDER | GOOD)


def test_a_worker_of_the_first_release_has_no_handler_for_amended_work(refused, staff):
    record = refused()
    approvals.approve(staff.approver, proposing.propose_amendment(staff.operator, record, GOOD))
    known_then = {registry.handler_name("order", 1, name, "shop") for name in record.states()}
    assert known_then.isdisjoint(record.stages.values_list("handler", flat=True))


@pytest.mark.long
def test_rules_and_evidence_use_the_new_amount(shop, refused, staff, approve, configure):
    configure(APPROVALS={"RULES": [{"environment": "*", "amount": {"EUR": 5000}, "approvers": 2}]})
    record = refused("charge")
    proposal = proposing.propose_amendment(staff.operator, record, {"amount": 9000})
    assert (proposal.totals, approve(proposal).state) == ({"EUR": 9000}, "pending")
    approvals.approve(staff.second, proposal)
    approve(proposal)
    charge = stage_of(record, "charge")
    assert (charge.state, charge.amount, shop.made("charge")[0].amount) == ("done", 9000, 9000)


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"currency": "USD"}, InvalidInput, r"input\['currency'\] cannot be amended"),
        ({"amount": "12.50"}, InvalidInput, "whole number of minor units"),
        ({"email": "a\0"}, InvalidInput, "NUL"),
        (["address"], InvalidInput, "must both be objects"),
        (ORDER, Refused, "Nothing differs"),
    ],
)
@pytest.mark.long
def test_a_correction_that_cannot_be_made_says_why(refused, staff, given, error, words):
    record = refused("charge")
    with pytest.raises(error, match=words):
        proposing.propose_amendment(staff.operator, record, given)


def test_a_dotted_path_allows_that_field_alone():
    changes = amendment_for(ORDER, GOOD, ["address.zip"])
    assert changes == {"address.zip": "53111"} and amended(ORDER, [changes]) == ORDER | GOOD
    with pytest.raises(InvalidInput, match=r"address\.city"):
        amendment_for(ORDER, {"address": {"city": "Köln"}}, ["address.zip"])
    with pytest.raises(DefinitionError, match="holds the subject"):
        Operation("x", subject="payment.id", amendable=["payment"])


def test_a_stage_in_doubt_keeps_its_input_though_a_repeat_of_it_is_safe(
    new_account, clock, staff, approved, approve
):
    shop = Shop(new_account(dedupes_for=86_400), dedupes_for=86_400)
    order = Operation("order", amendable=["address"])
    shop.add(order, "mail", shop.add(order, "label", looks_up=False))
    shop.fault("drop_reply", "label", times=2)
    record = order.start("k", ORDER)
    clock.settle(within=60)
    label = stage_of(record, "label")
    with pytest.raises(Refused, match="Nothing proves"):
        proposing.propose_amendment(staff.operator, record, GOOD, needed=[label.id])
    approve(proposing.propose_amendment(staff.operator, record, GOOD))
    assert approved([label.id]).risk == "safe"
    clock.settle(within=60)
    assert [(each.stage, each.address["zip"]) for each in shop.made()] == [
        ("label", "00000"),
        ("mail", "53111"),
    ]


@pytest.mark.long
def test_the_last_lookup_can_find_the_first_try_and_then_nothing_is_sent_again(shop, refused, staff, approve):
    record = refused()
    proposal = proposing.propose_amendment(staff.operator, record, GOOD)
    shop.account.plant("messages", stage_of(record, "label").reference, stage="<label>", status="delivered")
    approve(proposal)
    assert shop.ledger() == ["charge", "label", "mail"] and stage_of(record, "label").input == ORDER


def test_an_effect_of_the_earlier_input_that_turns_up_late_is_a_case(shop, refused, staff, approve):
    record = refused()
    label = stage_of(record, "label")
    shop.fault("reject", "label")
    approve(proposing.propose_amendment(staff.operator, record, GOOD))
    evidence.take(
        evidence.Report(label.id, Done(provider_ref="late"), Source.WEBHOOK, reference=label.reference)
    )
    assert case_of(record, "label").reason == "contradiction"


@pytest.mark.long
def test_a_stage_that_missed_the_correction_is_not_redone_with_the_old_input(shop, refused, staff, approve):
    record = refused()
    proposal = approvals.approve(staff.approver, proposing.propose_amendment(staff.operator, record, GOOD))
    approvals.stop(staff.operator, proposal)
    with pytest.raises(Refused, match="has been corrected since"):
        proposing.propose(staff.operator, [stage_of(record, "label").id])
    again = proposing.propose_amendment(staff.operator, record, {})
    assert [row.after for row in summary.summarise(again).differences] == ["53111"]
    approve(again)
    assert shop.made("label")[0].address["zip"] == "53111" and fresh(record).times_amended == 1


def test_a_change_to_any_of_its_stages_voids_it_whole(shop, refused, staff):
    record = refused()
    proposal = proposing.propose_amendment(staff.operator, record, GOOD)
    with pytest.raises(Refused, match="all of its stages or none"):
        proposing.shrink(staff.operator, proposal, [stage_of(record, "mail").id])
    controls.cancel(staff.operator, record, stages=["mail"])
    with pytest.raises(Refused, match="void"):
        approvals.approve(staff.approver, proposal)
    assert fresh(record).current_input == ORDER


@pytest.mark.long
def test_masking_and_erasure_cover_corrections_even_if_rejected(refused, staff, approve, client):
    record = refused(masked=["email"])
    never = proposing.propose_amendment(staff.operator, record, {"email": "never@example.com"})
    approvals.reject(staff.approver, never)
    proposal = approve(proposing.propose_amendment(staff.operator, record, {"email": "new@example.com"}))
    client.force_login(staff.approver)
    pages = [f"/ops/approvals/{never.id}/", f"/ops/approvals/{proposal.id}/", f"/ops/operations/{record.id}/"]
    assert not any(
        word in client.get(page).text for page in pages for word in ("never@", "new@", "a@example")
    )
    call_command("reconcile", "erase", "--value", "never@example.com", "--yes")
    assert fresh(record).current_input == {} and not any(Proposal.objects.values_list("params", flat=True))
    assert {client.get(page).status_code for page in pages} == {200}


def test_it_is_proposed_in_the_console(shop, refused, staff, approve, client):
    record = refused(masked=["email"])
    client.force_login(staff.operator)
    url = f"/ops/operations/{record.id}/amend/"
    assert url in client.get(f"/ops/operations/{record.id}/").text and "a@example" not in client.get(url).text
    form = {
        "input.address.zip": "00000",
        "input.address.city": "Bonn",
        "input.amount": 1000,
        "reason": "Rang.",
    }
    assert "Nothing differs" in client.post(url, {**form, "seen": 0}).text
    assert "53111" in client.post(url, {**form, "input.address.zip": "53111", "seen": 0}, follow=True).text
    approve(Proposal.objects.get())
    assert fresh(record).current_input == ORDER | GOOD


def test_the_manuals_example_is_corrected_over_the_api(new_account, clock, staff, approve):
    account, names = new_account(), {}
    exec(examples("amending.md")[0].replace("https://post.example", account.url), names)
    account.script("reject")
    record = names["letter"].run("k", {"address": {"zip": "0"}})
    caller, path = Caller(("cases", "read"), owner=staff.operator), f"/cases/{case_of(record).id}/proposals"
    assert caller.post(path, action="amend").status_code == 422
    made = caller.post(path, examples("amending.md", "json")[0]).json()
    assert made["differences"][1] == {"field": "address.zip", "before": "0", "after": "10115"}
    approve(Proposal.objects.get(id=made["id"]))
    shown = caller.get(f"/operations/{record.id}").json()
    assert [effect["body"]["to"] for effect in account.effects()] == [shown["current_input"]["address"]]
    assert shown["input"] == {"address": {"zip": "0"}}
