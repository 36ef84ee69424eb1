"""What is put down to the host's own code. The bank's ledger judges each "nothing sent"."""

import json
import threading
from contextlib import suppress
from datetime import timedelta

import httpx
import pytest

from reconcile import Done, InDoubt, Operation, Provider, Rejected, at_most_once
from reconcile.cases import reasons, wording
from reconcile.models import Gate
from reconcile.models.cases import Incident
from reconcile.proposals import grounds, proposing
from reconcile.testing.clock import run_to_rest
from tests.cases.conftest import case_of
from tests.debugging.test_logs import page_of, sends
from tests.support import stage_of

DECLARED = {"effects_through_call": True}


def bug(call):
    return call.input["amount"]


def test_a_bug_before_any_write_sent_nothing_and_its_redo_is_safe(run, bank, staff, approved, run_out):
    fixed = []

    def transfer(call):
        call.http.get("/balance")
        return sends(call) if fixed else bug(call)

    stage = run(transfer, **DECLARED)
    assert (stage.state, stage.concern, bank.writes) == ("failed", "code_error", [])
    assert stage.last_error.startswith("An error in your code, nothing sent by this attempt: KeyError at ")
    assert Incident.objects.get().cause == "code_error/pay/pay"
    assert "(effects_through_call)" in page_of(stage, staff.operator)
    fixed.append(True)
    proposal = run_out(approved([stage], reason="Fixed."))
    assert proposal.items.get().risk == "safe"
    assert (stage_of(stage.operation).state, bank.writes) == ("done", ["/v1/transfers"])


def test_a_request_with_no_effect_is_no_write(run):
    assert (
        run(lambda call: call.http.post("/search", effect=False) and bug(call), **DECLARED).concern
        == "code_error"
    )


def test_without_the_declaration_it_is_unknown(run):
    assert run(bug).state == "unknown"


def test_a_bug_is_no_outage(run):
    assert len(run(bug, trip_after=2, attempts=4, **DECLARED).facts.sends) == 4
    assert not Gate.objects.exclude(opened_at=None).exists()


def test_a_read_that_fails_before_any_write_is_tried_again_and_is_no_bug(run, bank):
    bank.replies["/balance"] = (503, {})
    stage = run(lambda call: call.http.get("/balance"), **DECLARED)
    assert (stage.concern, stage.last_error) == ("exhausted", "Not sent: The provider answered 503.")


def after_a_write(call):
    call.http.post("/ok")


def after_a_refused_write(call):
    with suppress(httpx.HTTPError):
        call.http.post("/refused")


def after_a_redirect(call):
    call.http.post("/moved", follow_redirects=True)


def after_a_permit(call):
    call.permit()


def after_a_write_by_another_client(call):
    httpx.post(call.http.base_url.join("/ok"), trust_env=False)


def after_a_timeout_of_something_unseen(call):
    try:
        raise TimeoutError
    except TimeoutError:
        bug(call)


def in_a_group_with_such_a_timeout(call):
    raise ExceptionGroup("both", [KeyError("a"), TimeoutError()])


@pytest.mark.parametrize(
    "first",
    [
        *(after_a_write, after_a_refused_write, after_a_redirect, after_a_permit),
        *(
            after_a_write_by_another_client,
            after_a_timeout_of_something_unseen,
            in_a_group_with_such_a_timeout,
        ),
    ],
)
def test_a_bug_after_anything_that_may_be_a_write_is_unknown(first, run, bank):
    bank.replies = {"/refused": (422, {}), "/moved": (303, {}, {"location": "/ok"})}
    stage = run(lambda call: first(call) or bug(call), **DECLARED)
    assert (stage.state, len(stage.facts.sends)) == ("unknown", 1) and len(bank.writes) <= 1


def test_a_bug_while_another_thread_writes_is_unknown(run, bank):
    arrived = threading.Event()
    bank.replies["*"] = lambda request: (arrived.set(), (200, {}))[1]

    def transfer(call):
        threading.Thread(target=call.http.post, args=["/ok"]).start()
        assert arrived.wait(60)
        bug(call)

    assert (run(transfer, **DECLARED).state, bank.writes) == ("unknown", ["/ok"])


def test_a_thread_that_is_left_behind_cannot_write_afterwards(run, bank):
    kept = []
    assert run(lambda call: kept.append(call) or bug(call), **DECLARED).concern == "code_error"
    with pytest.raises(Exception, match="after its attempt had ended"):
        kept[0].http.post("/ok")
    assert bank.ledger == []


def test_a_bug_in_a_resend_does_not_clear_the_doubt_of_the_first_attempt(run, bank, staff):
    bank.replies["*"] = (None, "")
    stage = run(lambda call: sends(call) if call.attempt == 1 else bug(call), dedupes_for=60, **DECLARED)
    assert (stage.state, stage.concern, len(stage.facts.sends)) == ("unknown", "unknown", 2)
    proposal = proposing.propose(staff.operator, [stage], reason="Try again.")
    assert proposal.items.get().why != "not_sent"


def test_a_protected_function_is_never_taken_to_have_sent_nothing(bank, transactional_db):
    @at_most_once(provider=Provider("bank", bank.url, dedupes_for=None, **DECLARED), key="order")
    def pay(order):
        raise KeyError(order)

    with pytest.raises(InDoubt):
        pay("k")


def test_a_refusal_by_our_own_code_is_not_put_down_to_the_provider(run, staff):
    stage = run(lambda call: call.http.get("/balance") and Rejected("The balance is too low."))
    page = page_of(stage, staff.operator)
    assert "Our own code refused it." in page and "Read why our own code refused it." in page
    assert "provider refused" not in page and "The reply said" not in page
    items = proposing.propose(staff.operator, [stage], reason="It is higher now.").items.all()
    [ground] = grounds.sentences(list(items))
    assert ground.text.startswith("The word of our own code")


@pytest.mark.parametrize(
    "send",
    [
        lambda call: call.http.post("/refused"),
        lambda call: call.http.get("/refused"),
        lambda call: call.http.post("/ok") and Rejected("Declined."),
        lambda call: call.permit() and Rejected("Declined."),
        lambda call: Rejected("Declined.", provider_ref="t1"),
    ],
)
def test_a_refusal_by_the_provider_still_is(send, run, bank):
    bank.replies["/refused"] = (422, {})
    assert wording.next_action(case_of(run(send).operation)).startswith("Read why the provider refused it.")


@pytest.mark.parametrize(
    ("status", "hours", "severities"), [(422, 24, ["warning", "error"]), (500, 4, ["error", "critical"])]
)
def test_a_refusal_is_paged_less_hard_than_doubt(status, hours, severities, run, bank, configure, clock):
    paged = []
    bank.replies = {"*": (status, {}), "/page": lambda request: (paged.append(request.body), (202, {}))[1]}
    configure(ALERTS={"PAGERDUTY_ROUTING_KEY": "routing-key", "PAGERDUTY_URL": f"{bank.url}/page"})
    case = case_of(run(sends).operation)
    assert case.deadline - case.opened_at == timedelta(hours=hours)
    clock.settle(60)
    clock.sleep(hours * 3600)
    clock.settle(60)
    assert [json.loads(body)["payload"]["severity"] for body in paged] == severities


def test_a_deadline_that_is_set_for_refusals_holds(configure):
    configure(CASES={"DEADLINES": {"rejected": 60}})
    assert reasons.time_for("rejected") == timedelta(minutes=1)


def test_doubt_does_not_hide_in_the_incident_of_a_refusal(bank, clock):
    operation, provider = Operation("order"), Provider("bank", bank.url, dedupes_for=None)
    operation.stage(lambda call: Rejected("No."), name="mail", provider=provider)
    operation.stage(lambda call: call.http.post("/x") and Done(), name="charge", provider=provider, after=[])
    bank.replies["*"] = (500, {})
    record = run_to_rest(operation.start("k"), 60)
    assert case_of(record, "charge").incident.reason == "unknown"
    assert case_of(record, "mail").deadline == case_of(record, "charge").deadline
