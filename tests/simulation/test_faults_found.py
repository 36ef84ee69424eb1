"""Faults that the simulation found in the engine, each as a direct test."""

from contextlib import suppress
from datetime import timedelta

import httpx
import pytest

from reconcile import Absent, Accepted, Done, Mismatch, Operation, Provider, Rejected, Retry, Unknown
from reconcile.core import proofs, transitions
from reconcile.core.decisions import decide
from reconcile.core.facts import AttemptResult, Facts, PossibleSend
from reconcile.core.situation import MOST_LAPSES, Policy, Situation
from reconcile.core.states import Source
from reconcile.engine import claims, evidence, results, rounds
from reconcile.engine import redo as remedies
from reconcile.engine.batch import locked_batch
from reconcile.worker.perform import perform
from tests.support import stage_of


def label(facts, policy, reference="r", now=2000):
    found = proofs.assess(Situation(facts, policy, reference, now))
    return found.risk, found.why


def test_a_repeat_is_not_sent_if_it_could_land_after_its_key_is_forgotten():
    policy = Policy(dedupes_for=60, lookup_lag=30, deadline=10, lookup_after=(5, 60), has_lookup=True)
    facts = Facts(sends=[PossibleSend(1000, 1010, AttemptResult.UNCLEAR, keyed=True)], lookups=1)
    assert [decide(Situation(facts, policy, "r", now)).step for now in (1019, 1021)] == ["send", "lookup"]


@pytest.mark.parametrize(
    ("replaceable", "expected"), [(False, ("may_duplicate", "mismatch")), (True, ("safe", "refused"))]
)
def test_a_wrong_effect_under_an_earlier_key_still_stands(replaceable, expected):
    facts = Facts(sends=[PossibleSend(1000, 1010)])
    facts.learn(Mismatch("Another amount."), Source.REPLY, "first key", 1001, attempt=1)
    facts.round = facts.key_generation = facts.key_start = 1
    facts.sends.append(PossibleSend(1100, 1110, round=1))
    facts.learn(Rejected("No."), Source.REPLY, "second key", 1101, attempt=2)
    assert label(facts, Policy(replaceable=replaceable), "second key") == expected


@pytest.mark.parametrize(("several_writes", "state"), [([], "missing"), ([1], "unknown")])
def test_a_lookup_does_not_prove_that_an_attempt_of_several_writes_never_happened(several_writes, state):
    facts = Facts(sends=[PossibleSend(1000, 1010, AttemptResult.UNCLEAR)], several_writes=several_writes)
    facts.learn(Absent(), Source.LOOKUP, "r", 1100)
    facts.looked_at = 1100
    assert decide(Situation(facts, Policy(has_lookup=True, lookup_lag=30), "r", 1101)).state == state


@pytest.mark.parametrize("named", ["p-1", ""])
@pytest.mark.parametrize(
    ("final", "expected"), [(False, ("unknown", "contradiction")), (True, ("failed", "reversed"))]
)
def test_another_done_after_a_ruling_of_failure_may_be_a_new_success(named, final, expected):
    facts = Facts(sends=[PossibleSend(1000, 1010)])
    facts.learn(Done(provider_ref="p-1"), Source.REPLY, "r", 1001, attempt=1, final=final)
    facts.learn(Rejected("Returned.", provider_ref=named), Source.PERSON, "r", 1100, final=final)
    facts.learn(Done(provider_ref="p-1"), Source.WEBHOOK, "r", 1200, final=final)
    decision = decide(Situation(facts, Policy(failures_are_final=final), "r", 1201))
    assert (decision.state, decision.concern) == expected


@pytest.mark.parametrize("named", ["p-1", ""])
@pytest.mark.parametrize(("was_seen", "stands"), [(False, True), (True, False)])
def test_a_ruling_of_failure_yields_to_an_acceptance_that_its_author_had_not_seen(named, was_seen, stands):
    facts = Facts(sends=[PossibleSend(1000, 1010, AttemptResult.UNCLEAR)])
    if was_seen:
        facts.learn(Accepted(provider_ref="p-1"), Source.WEBHOOK, "r", 1050)
    facts.learn(Rejected("It failed.", provider_ref=named), Source.PERSON, "r", 1100)
    facts.learn(Accepted(provider_ref="p-1"), Source.WEBHOOK, "r", 1200)
    assert bool(facts.standing("r")) == stands


@pytest.mark.parametrize(("lost_lookups", "state"), [(1, "done"), (MOST_LAPSES, "failed")])
def test_a_refusal_is_looked_up_again_if_the_worker_of_its_lookup_was_lost(lost_lookups, state, clock):
    operation = Operation("payment")
    stage = operation.stage(
        lambda call: Rejected("Already captured."),
        name="pay",
        provider=Provider("bank", dedupes_for=None, lookup_lag=1000, deadline=10),
        amount="amount",
        currency="currency",
    )
    stage.lookup(lambda call: Done())
    record = operation.start("k", {"amount": 100, "currency": "USD"})
    results.report(perform(claims.claim_stage(stage_of(record).id)))
    for _ in range(lost_lookups):
        clock.sleep(20)
        assert claims.claim_stage(stage_of(record).id).step == "lookup"
    clock.settle(within=100)
    assert stage_of(record).state == state


@pytest.mark.parametrize(("status", "grounds"), [(422, ["provider_word"]), (None, [])])
def test_a_redo_after_a_refusal_taken_for_a_retry_rests_on_the_providers_word(status, grounds, clock):
    def answer(request):
        if status is None:
            raise httpx.ConnectError("Refused.")
        return httpx.Response(status)

    def pay(call):
        with suppress(httpx.HTTPError):
            call.http.post("/payments")
        return Retry()

    bank = Provider(
        "bank", "http://127.0.0.1", dedupes_for=None, attempts=1, transport=httpx.MockTransport(answer)
    )
    operation = Operation("payment")
    operation.stage(pay, provider=bank)
    record = operation.start("k")
    clock.settle(within=100)
    redo = remedies.assess_redo(stage_of(record), clock.time())
    assert (redo.why, [ground["on"] for ground in redo.grounds]) == ("not_sent", grounds)


def payment(send, find, **promises):
    operation = Operation("payment")
    bank = Provider("bank", dedupes_for=None, lookup_lag=30, deadline=10, **promises)
    stage = operation.stage(send, name="pay", provider=bank, amount="amount", currency="currency")
    stage.lookup(find)
    return operation.start("k", {"amount": 100, "currency": "USD"})


def tell(record, outcome, source):
    with locked_batch() as batch:
        evidence.apply(batch, *batch.lock_stages([stage_of(record).id]), outcome, source)


@pytest.mark.parametrize("named", ["p-1", ""])
@pytest.mark.parametrize("was_redone", [True, False])
def test_a_ruling_of_failure_does_not_cover_a_redo_that_a_later_restore_forgot(named, was_redone, clock):
    ledger = set()
    record = payment(lambda call: Unknown(), lambda call: Done() if call.reference in ledger else Absent())
    results.report(perform(claims.claim_stage(stage_of(record).id)))
    tell(record, Rejected("It failed.", provider_ref=named), Source.PERSON)
    assert remedies.assess_redo(stage_of(record), clock.time()).why == "ruled_failed"

    backup_at = clock.time()
    if was_redone:
        ledger.add(rounds.forgotten_reference(stage_of(record)))
    clock.sleep(60)
    with locked_batch() as batch:
        remedies.doubt_restored(batch, *batch.lock_stages([stage_of(record).id]), backup_at)
    assert stage_of(record).state == "unknown"
    assert remedies.assess_redo(stage_of(record), clock.time()).risk == "may_duplicate"

    clock.settle(within=100)
    assert stage_of(record).state == ("done" if was_redone else "failed")


def test_a_ruling_of_failure_after_a_restore_covers_what_it_forgot(clock):
    record = payment(lambda call: Unknown(), lambda call: Unknown())
    with locked_batch() as batch:
        remedies.doubt_restored(batch, *batch.lock_stages([stage_of(record).id]), clock.time() - 60)
    tell(record, Rejected("It failed."), Source.PERSON)
    assert stage_of(record).state == "failed"


@pytest.mark.parametrize(("looked_at", "state"), [(1050, "unknown"), (1102, "failed")])
def test_a_refused_redo_is_looked_up_though_the_first_effect_has_since_failed(looked_at, state):
    facts = Facts(sends=[PossibleSend(1000, 1010)])
    facts.learn(Accepted(provider_ref="p-1"), Source.REPLY, "r", 1001, attempt=1)
    facts.round = 1
    facts.sends.append(PossibleSend(1100, 1110, round=1))
    facts.learn(Rejected("I have it already."), Source.REPLY, "r", 1101, attempt=2)
    facts.learn(Rejected("Returned.", provider_ref="p-1"), Source.WEBHOOK, "r", 1102)
    facts.check_at, facts.looked_at = 1101, looked_at
    decision = decide(Situation(facts, Policy(moves_money=True, has_lookup=True, lookup_lag=30), "r", 1103))
    assert (decision.state, decision.step) == (state, "lookup")


def test_a_redo_that_fails_and_loses_its_worker_leaves_the_wrong_effect_for_a_person(clock):
    record = payment(lambda call: Done(amount=99, currency="USD"), lambda call: Absent())
    clock.settle(within=100)
    with locked_batch() as batch:
        (stage,) = batch.lock_stages([stage_of(record).id])
        approval = {"risk": "may_duplicate", "token": "t", "actor": "approver"}
        until = batch.now + timedelta(hours=1)
        assert not remedies.grant_redo(batch, stage, revision=stage.revision, expires_at=until, **approval)
    results.report(perform(claims.claim_stage(stage.id)))
    assert claims.claim_stage(stage.id).step == "send"
    tell(record, Rejected("Declined.", provider_ref="p-2"), Source.WEBHOOK)
    clock.settle(within=100)
    assert (stage_of(record).state, stage_of(record).concern) == ("missing", "mismatch")


def redo_under_a_fresh_key(facts):
    facts.close_rulings()
    facts.round = facts.key_generation = facts.key_start = 1
    facts.sends.append(PossibleSend(1100, 1110, round=1, keyed=True))


@pytest.mark.parametrize("answer", [Rejected("Declined.", provider_ref="p-2"), Rejected("No."), Unknown()])
def test_an_attempt_that_ends_in_doubt_after_its_redo_took_a_fresh_key_needs_a_new_ruling(answer):
    policy = Policy(dedupes_for=100_000, attempts=1)
    facts = Facts(sends=[PossibleSend(1000, 1010, AttemptResult.LAPSED)], silent={"1": "a worker"})
    facts.learn(Rejected("It failed."), Source.PERSON, "first key", 1050)
    redo_under_a_fresh_key(facts)
    facts.learn(answer, Source.REPLY, "second key", 1101, attempt=2)
    facts.learn(Unknown(), Source.REPLY, "first key", 1200, attempt=1)
    assert decide(Situation(facts, policy, "second key", 1201)).state == "unknown"
    assert label(facts, policy, "second key")[0] == "may_duplicate"

    facts.learn(Rejected("Both failed."), Source.PERSON, "second key", 1300)
    assert decide(Situation(facts, policy, "second key", 1301)).state == "failed"
    assert label(facts, policy, "second key")[0] == "safe"


@pytest.mark.parametrize("ruling", [Rejected("It failed."), Absent()])
def test_a_later_proof_still_names_the_ruling_that_allowed_an_earlier_redo(ruling):
    facts = Facts(sends=[PossibleSend(1000, 1010, AttemptResult.ERRORED)])
    facts.learn(ruling, Source.PERSON, "first key", 1050)
    redo_under_a_fresh_key(facts)
    facts.sends[1].verdict, facts.silent = AttemptResult.LAPSED, {"2": "a worker"}
    facts.end_send(2, 1150)
    found = proofs.assess(Situation(facts, Policy(dedupes_for=100_000), "second key", 1200))
    assert (found.why, [ground["on"] for ground in found.grounds]) == (
        "deduplicated",
        ["dedupes_for", "ruling"],
    )


@pytest.mark.parametrize("first", [Accepted(provider_ref="p-1"), Unknown()])
def test_a_wrong_result_is_not_safe_to_replace_beside_what_an_earlier_round_may_have_left(first):
    facts = Facts(sends=[PossibleSend(1000, 1010), PossibleSend(1100, 1110, round=1)], round=1, risks=1)
    facts.learn(first, Source.REPLY, "r", 1001, attempt=1)
    facts.learn(Mismatch("Another amount.", provider_ref="p-2"), Source.REPLY, "r", 1101, attempt=2)
    assert label(facts, Policy(replaceable=True))[0] == "may_duplicate"


@pytest.mark.parametrize(
    ("news", "state"), [(Done(provider_ref="p-1"), "done"), (Rejected("No.", provider_ref="p-1"), "failed")]
)
def test_a_lookup_that_says_done_is_asked_again_if_news_overtook_it_though_failures_are_final(
    news, state, clock
):
    answers = iter([Done(provider_ref="p-1")])
    record = payment(
        lambda call: Rejected("Declined.", provider_ref="p-1"),
        lambda call: next(answers, news),
        failures_are_final=True,
    )
    results.report(perform(claims.claim_stage(stage_of(record).id)))
    remedies.look_up_now([stage_of(record).id])
    overtaken = perform(claims.claim_stage(stage_of(record).id))
    tell(record, news, Source.WEBHOOK)
    results.report(overtaken)
    assert stage_of(record).state == "unknown"
    clock.settle(within=100)
    assert stage_of(record).state == state


def test_a_redo_waiting_to_be_sent_may_become_unknown_when_an_earlier_attempt_is_seen_to_end():
    sends = [
        PossibleSend(1000, 1010, AttemptResult.LAPSED),
        PossibleSend(1100, 1110, AttemptResult.NOT_SENT, 1),
    ]
    facts = Facts(sends=sends, silent={"1": "a worker"}, ruled_absent_at=1050, round=1, risked=True)
    before = decide(Situation(facts, Policy(), "r", 1200)).state
    facts.end_send(1, 1200)
    after = decide(Situation(facts, Policy(), "r", 1200)).state
    assert (before, after) == ("ready", "unknown")
    assert transitions.allows([transitions.Cause.TIME], before, after)


def test_a_wrong_result_is_not_safe_to_replace_if_a_restore_may_have_forgotten_that_it_was():
    facts = Facts(sends=[PossibleSend(1000, 1010)])
    facts.learn(Mismatch("Another amount."), Source.REPLY, "r", 1001, attempt=1)
    assert label(facts, Policy(replaceable=True)) == ("safe", "replaceable")
    facts.restored = PossibleSend(1100, 1200, AttemptResult.LAPSED)
    assert label(facts, Policy(replaceable=True)) == ("may_duplicate", "unproven")


@pytest.mark.parametrize(("unblocked", "expected"), [(True, ("", "send")), (False, ("unknown", ""))])
def test_a_doubt_whose_resend_waits_for_an_earlier_stage_has_a_case(unblocked, expected):
    facts = Facts(sends=[PossibleSend(1000, 1010, AttemptResult.UNCLEAR, keyed=True)])
    decision = decide(Situation(facts, Policy(dedupes_for=100_000), "r", 1100, unblocked=unblocked))
    assert (decision.state, decision.concern, decision.step) == ("unknown", *expected)


def test_a_proof_names_the_ruling_that_cleared_a_wrong_effect():
    facts = Facts(sends=[PossibleSend(1000, 1010)])
    facts.learn(Mismatch("Another amount.", provider_ref="p-1"), Source.REPLY, "r", 1001, attempt=1)
    facts.learn(Rejected("Returned.", provider_ref="p-1"), Source.WEBHOOK, "r", 1050)
    facts.learn(Rejected("It failed."), Source.PERSON, "r", 1100)
    found = proofs.assess(Situation(facts, Policy(), "r", 1200))
    assert [ground["on"] for ground in found.grounds] == ["provider_word", "ruling"]
