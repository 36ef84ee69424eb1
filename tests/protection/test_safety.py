"""A body may do things that Reconcile cannot see. No retry and no "safe" may forget that."""

import contextlib
import json
from urllib.request import urlopen

import httpx
import pytest
import requests
from django.urls import reverse

from reconcile import InDoubt, NotDone, Provider, Rejected, Retry, Unfinished, current_call
from reconcile.proposals import preview, summary
from tests.protection.conftest import find_charge, redo_of, stage_for

CLIENTS = {
    "call.http": lambda url, body: current_call().http.post(url, json=body),
    "requests": lambda url, body: requests.post(url, json=body, timeout=30),
    "httpx": lambda url, body: httpx.post(url, json=body, timeout=30, verify=False),
    "urllib": lambda url, body: urlopen(url, json.dumps(body).encode(), timeout=30),
}


def visible_post():
    call = current_call()
    return call.http.post("/charges", json={"ref": call.reference}).json()


def call_and_settle(function, clock):
    for _ in range(2):
        with contextlib.suppress(Unfinished):
            function(1)
        clock.settle()
    return stage_for(function)


@pytest.mark.parametrize("send", ["seen", "unseen"])
@pytest.mark.parametrize("fault", ["rate_limit", "reject", "drop_request", "fail"])
def test_what_befalls_a_later_call_proves_nothing_of_an_earlier_one(shop, clock, fault, send):
    mails = []

    @shop.protect(name="charge", lookup=find_charge)
    def charge(order_id):
        mails.append(order_id)
        return visible_post() if send == "seen" else shop.post()

    shop.account.script(fault)
    stage = call_and_settle(charge, clock)
    assert (mails, stage.state, stage.cases.get().reason) == ([1], "missing", "missing")
    assert (redo_of(charge).risk, redo_of(charge).why) == ("may_duplicate", "other_effects")
    with pytest.raises(InDoubt):
        charge(1)


@pytest.mark.parametrize("one_effect", [False, True])
@pytest.mark.parametrize("later", ["read", "error that the provider calls harmless"])
def test_an_error_after_an_unseen_write_is_never_retried(shop, clock, monkeypatch, later, one_effect):
    monkeypatch.setattr(shop.provider, "classify", lambda error: Retry())
    shop.account.script("rate_limit", on="lookup")

    @shop.protect(name="charge", one_effect=one_effect)
    def charge(order_id):
        shop.post_unseen()
        if later == "read":
            current_call().http.get("/charges", params={"ref": "other"})
        raise ConnectionRefusedError

    assert (call_and_settle(charge, clock).state, len(shop.account.effects())) == ("unknown", 1)
    assert redo_of(charge).risk == "may_duplicate"


@pytest.mark.parametrize("one_effect", [False, True])
def test_a_provider_that_deduplicates_gets_no_resend_since_the_key_may_not_be_sent(shop, clock, one_effect):
    shop.account.configure(dedupes_for=86_400)
    provider = Provider("keyed", shop.account.url, dedupes_for=86_400)
    charge = shop.protect(name="charge", provider=provider, one_effect=one_effect)(
        lambda order_id: shop.post()
    )
    shop.account.script("drop_reply")
    with pytest.raises(InDoubt):
        charge(1)
    assert redo_of(charge).risk == "may_duplicate"
    assert (call_and_settle(charge, clock).state, len(shop.account.effects())) == ("unknown", 1)


def test_with_one_effect_a_write_that_was_turned_away_is_retried(shop, clock):
    charge = shop.protect(name="charge", one_effect=True)(lambda order_id: visible_post()["id"])
    shop.account.script("rate_limit")
    with pytest.raises(NotDone):
        charge(1)
    assert [charge(1)] == [effect["id"] for effect in shop.account.effects()]


def test_with_one_effect_a_missing_write_is_safe_to_redo_and_the_approver_reads_why(shop, clock, staff):
    charge = shop.protect(name="charge", one_effect=True, lookup=find_charge)(lambda order_id: shop.post())
    shop.account.script("drop_request")
    stage = call_and_settle(charge, clock)
    assert (stage.state, redo_of(charge).risk, shop.account.effects()) == ("missing", "safe", [])
    said = summary.summarise(preview.preview(staff.operator, [stage]))
    assert any("only effect is one write to cards" in sentence.text for sentence in said.rests_on)


@pytest.mark.parametrize("charge_with", ["call.http", "requests"])
@pytest.mark.parametrize("mail_with", ["call.http", "requests"])
def test_one_effect_is_not_believed_against_two_writes(shop, clock, mail_with, charge_with):
    shop.account.script("rate_limit", match="cents")

    @shop.protect(name="charge", one_effect=True, lookup=find_charge)
    def charge(order_id):
        CLIENTS[mail_with](f"{shop.account.url}/mails", {"ref": "mail"})
        CLIENTS[charge_with](f"{shop.account.url}/charges", {"ref": "r", "cents": 1}).raise_for_status()

    assert (call_and_settle(charge, clock).state, len(shop.account.effects())) == ("unknown", 1)
    assert redo_of(charge).risk == "may_duplicate"


def test_a_lookup_cannot_rule_out_a_write_that_was_seen_to_succeed(shop, clock):
    @shop.protect(name="charge", one_effect=True, lookup=find_charge)
    def charge(order_id):
        shop.post(ref="not the call's reference")
        raise ValueError

    assert (call_and_settle(charge, clock).state, redo_of(charge).why) == ("unknown", "sighted")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("answer", [None, Retry(), Rejected("No.")], ids=["None", "Retry", "Rejected"])
def test_a_body_that_catches_a_lost_reply_is_not_believed(shop, clock, answer, client):
    @shop.protect(name="charge", one_effect=True)
    def charge(order_id):
        with contextlib.suppress(httpx.HTTPError, OSError):
            CLIENTS[client](f"{shop.account.url}/charges", {"ref": "r"})
        return answer

    shop.account.script("drop_reply")
    assert (call_and_settle(charge, clock).state, len(shop.account.effects())) == ("unknown", 1)


@pytest.mark.parametrize(
    ("fault", "state"), [("fail", "unknown"), ("rate_limit", "unknown"), ("reject", "done")]
)
def test_a_body_that_ignores_the_status_is_done_only_if_the_provider_gave_its_answer(
    shop, clock, fault, state
):
    @shop.protect(name="charge")
    def charge(order_id):
        return requests.post(f"{shop.account.url}/charges", json={"ref": "r"}, timeout=30).status_code

    shop.account.script(fault)
    assert call_and_settle(charge, clock).state == state


@pytest.mark.parametrize(("lost", "state"), [("chat", "done"), ("charge", "unknown")])
def test_only_the_providers_answer_counts_beside_a_side_call(shop, clock, lost, state):
    @shop.protect(name="charge")
    def charge(order_id):
        for ref, url in (
            ("charge", shop.account.url),
            ("chat", shop.account.url.replace("127.0.0.1", "localhost")),
        ):
            with contextlib.suppress(OSError):
                CLIENTS["requests"](f"{url}/messages", {"ref": ref})

    shop.account.script("drop_reply", match=lost)
    assert call_and_settle(charge, clock).state == state


def test_with_one_effect_an_sdks_write_under_a_permit_is_retried(shop, clock, monkeypatch):
    monkeypatch.setattr(shop.provider, "classify", lambda error: Retry())
    shop.account.script("rate_limit")

    @shop.protect(name="charge", one_effect=True)
    def charge(order_id):
        current_call().permit()
        shop.post()

    assert (call_and_settle(charge, clock).state, len(shop.account.effects())) == ("done", 1)


def test_a_refusal_does_not_make_the_rest_of_the_body_safe_to_repeat(shop, clock):
    charge = shop.protect(name="charge")(lambda order_id: Rejected("Declined."))
    assert (call_and_settle(charge, clock).state, redo_of(charge).risk) == ("failed", "may_duplicate")


@pytest.mark.parametrize("one_effect", [False, True])
def test_the_console_says_when_a_missing_function_may_have_run_in_part(
    shop, clock, client, staff, one_effect
):
    charge = shop.protect(name="charge", lookup=find_charge, one_effect=one_effect)(lambda order_id: 1 / 0)
    stage = call_and_settle(charge, clock)
    client.force_login(staff.operator)
    text = client.get(reverse("reconcile:operation", args=[stage.operation_id])).text
    assert ("It has not happened." in text, "part of its work" in text) == (one_effect, not one_effect)


def test_a_run_under_an_earlier_reference_still_counts(shop, clock, approved, run_out):
    answers = [Rejected("It failed.", provider_ref="ch_1"), Retry()]
    charge = shop.protect(name="charge", attempts=1)(lambda order_id: answers.pop(0))
    first = call_and_settle(charge, clock)
    run_out(approved([first]))
    assert (answers, stage_for(charge).state) == ([], "failed")
    assert stage_for(charge).reference != first.reference
    assert redo_of(charge).why == "other_effects"


def test_a_body_that_never_did_anything_is_safe_to_redo_on_its_own_word(shop, clock):
    charge = shop.protect(name="charge")(lambda order_id: Retry())
    assert call_and_settle(charge, clock).concern == "exhausted"
    assert (redo_of(charge).risk, redo_of(charge).grounds) == ("safe", [{"on": "returned_retry"}])


def test_a_ruling_that_nothing_happened_makes_a_redo_safe_and_runs_nothing(shop, clock, approved, run_out):
    charge = shop.protect(name="charge")(lambda order_id: shop.post())
    shop.account.script("drop_request")
    stage = call_and_settle(charge, clock)
    run_out(approved([stage], "record", params={"outcome": "absent"}, reason="Not in their books."))
    assert (redo_of(charge).why, shop.account.effects()) == ("ruled_absent", [])
