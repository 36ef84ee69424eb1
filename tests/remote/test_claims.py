from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection

from reconcile import Operation, Provider
from reconcile.api import tokens
from reconcile.db import clock as engine_clock
from reconcile.engine import redo
from reconcile.engine.batch import locked_batch
from reconcile.engine.capacity import pauses
from reconcile.models import Attempt, Evidence, Stage
from reconcile.models.api import Claim
from reconcile.worker import sweep, tasks
from tests.api.conftest import Caller, problem


def lapse(clock):
    clock.sleep(12)
    sweep.expire_due()


def grant(operation_id, risk="safe"):
    with locked_batch() as batch:
        batch.lock([operation_id])
        (stage,) = batch.stages.values()
        terms = {
            "risk": risk,
            "expires_at": batch.now + timedelta(hours=1),
            "token": "t",
            "actor": "approver",
        }
        assert redo.grant_redo(batch, stage, revision=stage.revision, **terms) == ""


def test_a_claim_commits_the_marker_and_a_report_settles_the_stage(payout, api):
    payout()
    started = api.start(input={"iban": "DE02120300000000202051"})
    claim = api.claim(started).json()
    marker = Attempt.objects.get()
    assert (marker.reference, marker.worker) == (claim["reference"], f"token {api.token.name}")
    assert claim["input"] == {"iban": "DE02120300000000202051"} and 0 < claim["seconds_left"] <= 10
    assert api.stage(started)["state"] == "sending"
    stage = api.report(claim, "done", provider_ref=77, details={"fee": 2}).json()
    assert (stage["state"], stage["provider_ref"], stage["result"]) == ("done", "77", {"fee": 2})
    assert api.get(f"/operations/{started}").json()["status"] == "done"


def test_job_1_a_claim_whose_reply_was_lost_is_never_handed_out_again(payout, api, clock):
    payout()
    started = api.start()
    assert api.claim(started).status_code == 201
    again = api.claim(started)
    assert problem(again) == (409, "not-claimable") and again.json()["state"] == "sending"
    assert api.poll() is None
    for _ in range(4):
        lapse(clock)
        assert problem(api.claim(started)) == (409, "not-claimable")
        assert api.poll(steps=["send"]) is None
    assert (api.stage(started)["state"], Attempt.objects.count()) == ("unknown", 1)


def test_job_t1_of_many_services_claiming_at_once_one_gets_each_stage(payout, transactional_db):
    payout()
    callers = [Caller() for _ in range(6)]
    ids = [callers[0].start(f"k{n}") for n in range(6)]

    def grab(caller):
        got = [reply.json() for each in ids[:3] if (reply := caller.claim(each)).status_code == 201]
        got += iter(caller.poll, None)
        connection.close()
        return [claim["operation_id"] for claim in got]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(each for got in pool.map(grab, callers) for each in got) == ids
    assert Attempt.objects.count() == 6


def test_job_4_silence_is_looked_up_by_polling_and_a_redo_waits_for_approval(payout, api, clock):
    payout()
    started = api.start()
    first = api.poll()
    lapse(clock)
    clock.sleep(2)
    lookup = api.poll()
    assert (lookup["step"], lookup["reference"]) == ("lookup", first["reference"])
    assert api.report(lookup, "absent").json()["state"] == "missing"
    clock.sleep(3000)
    assert api.poll() is None
    grant(started)
    check = api.poll()
    assert check["step"] == "lookup"
    api.report(check, "absent")
    redo = api.poll()
    assert (redo["step"], redo["redo"], redo["attempt"]) == ("send", True, 2)
    assert api.report(redo, "done").json()["state"] == "done"


def test_where_the_provider_deduplicates_a_lapsed_send_is_offered_under_the_same_reference(
    payout, api, clock
):
    payout(lookup="false", dedupes_for='"1h"')
    api.start()
    first = api.poll()
    lapse(clock)
    assert api.poll()["reference"] == first["reference"]
    clock.sleep(3600)
    sweep.expire_due()
    assert api.poll() is None


def test_job_t3_a_late_or_repeated_report_is_taken_once(payout, api, clock):
    payout()
    started = api.start()
    claim = api.poll()
    lapse(clock)
    assert api.stage(started)["state"] == "unknown"
    assert [api.report(claim, "done", provider_ref="t1").json()["state"] for _ in range(3)] == ["done"] * 3
    assert Evidence.objects.filter(kind="done").count() == 1
    assert api.report(claim, "retry").json()["state"] == "done"
    assert api.poll() is None


def test_taking_back_an_unknown_does_not_unlock_a_send(payout, api, clock):
    payout()
    api.start()
    claim = api.poll()
    api.report(claim, "unknown")
    assert api.report(claim, "retry").json()["state"] == "unknown"
    clock.sleep(100)
    assert api.poll(steps=["send"]) is None


def test_an_absence_counts_from_when_its_lookup_was_claimed_not_from_when_it_is_reported(load, api, clock):
    load(
        "[providers.bank]\ndedupes_for=false\nlookup_lag='10m'\n"
        "[operations.payout.stages.transfer]\nprovider='bank'\nlookup='poll'"
    )
    api.start()
    api.report(api.poll(), "unknown")
    clock.sleep(6)
    early = api.poll()
    clock.sleep(3600)
    assert api.report(early, "absent").json()["state"] == "unknown"


@pytest.mark.parametrize(
    ("report", "state", "concern"),
    [
        ({"outcome": "done", "amount": 500, "currency": "eur"}, "done", ""),
        ({"outcome": "done", "amount": 50_000}, "missing", "mismatch"),
        ({"outcome": "done", "tenant": "another"}, "unknown", ""),
        ({"outcome": "accepted"}, "accepted", ""),
        ({"outcome": "rejected", "reason": "Closed\0account"}, "unknown", ""),
        ({"outcome": "retry"}, "ready", ""),
        ({"outcome": "unknown"}, "unknown", ""),
        ({"outcome": "mismatch"}, "missing", "mismatch"),
    ],
)
def test_each_outcome_of_a_send_means_what_it_does_in_python(report, state, concern, payout, api):
    payout(stage='amount = "cents"\ncurrency = "currency"')
    api.start(input={"cents": 500, "currency": "EUR"})
    stage = api.report(api.poll(), **report).json()
    assert (stage["state"], stage["concern"]) == (state, concern)


@pytest.mark.parametrize(
    ("found", "state", "concern"), [("absent", "failed", "rejected"), ("done", "done", "")]
)
def test_a_refusal_to_move_money_is_looked_up_before_it_is_final(found, state, concern, payout, api):
    payout(stage='amount = "cents"\ncurrency = "currency"')
    api.start(input={"cents": 500, "currency": "EUR"})
    api.report(api.poll(), "rejected")
    lookup = api.poll()
    stage = api.report(lookup, found).json()
    assert (lookup["step"], stage["state"], stage["concern"]) == ("lookup", state, concern)


@pytest.mark.parametrize(
    "report",
    [
        {"outcome": "absent"},
        {"outcome": "ok"},
        {"outcome": "done", "amount": "5"},
        {"outcome": "done", "providerRef": "x"},
        {"outcome": "done", "others": [{"outcome": "done"}]},
    ],
)
def test_a_report_that_makes_no_sense_is_refused_and_the_claim_stands(report, payout, api):
    payout()
    started = api.start()
    claim = api.poll()
    assert problem(api.report(claim, **report)) == (422, "invalid")
    assert api.stage(started)["state"] == "sending"
    assert api.report(claim, "done").json()["state"] == "done"


def test_a_lookup_that_finds_two_effects_calls_a_person(payout, api, clock):
    payout()
    api.start()
    api.report(api.poll(), "unknown")
    clock.sleep(2)
    both = {"provider_ref": "t1", "others": [{"outcome": "done", "provider_ref": "t2"}]}
    assert api.report(api.poll(), "done", **both).json()["concern"] == "duplicate"


def test_ext_2_a_throttled_report_holds_every_claim_on_that_provider(payout, api, clock):
    payout()
    api.start("a")
    other = api.start("b")
    api.report(api.poll(), "retry", throttled=True, retry_after=600)
    held = api.claim(other)
    assert problem(held) == (409, "not-yet") and int(held["Retry-After"]) >= 1
    assert api.poll() is None
    clock.sleep(601)
    assert api.claim(other).status_code == 201


@pytest.mark.parametrize("limit", ["concurrency = 2", 'rate = "1/m"'])
def test_ext_3_claims_keep_to_the_providers_limits(limit, payout, api, clock):
    payout(provider=limit)
    for key in "abcd":
        api.start(key)
    assert len(list(iter(api.poll, None))) == (2 if "concurrency" in limit else 1)


@pytest.mark.parametrize(("scope", "target"), [("provider", "bank"), ("operation", "payout")])
def test_a_pause_holds_claims_back(scope, target, payout, api):
    payout()
    started = api.start()
    pauses.pause(scope, target)
    assert problem(api.claim(started)) == (409, "not-yet") and api.poll() is None
    pauses.resume(scope, target)
    assert api.poll()["operation_id"] == started


def test_paused_and_bulk_backlogs_do_not_hide_other_work_from_a_poll(load, api):
    stage = "[operations.{}.stages.s]\nprovider='bank'\nlookup=false\n"
    text = "[providers.bank]\ndedupes_for=false\n[operations.bulk]\nlane='bulk'\n"
    paused, bulk, urgent = sorted(
        load(text + "".join(map(stage.format, ["a_paused", "bulk", "urgent"]))), key=lambda each: each.name
    )
    paused.start_many([{"key": n} for n in range(20)], lane="interactive")
    paused.pause()
    bulk.start_many([{"key": n} for n in range(20)])
    urgent.start("late")
    assert [api.poll()["operation"] for _ in range(2)] == ["urgent", "bulk"]


def test_cancelled_and_expired_work_is_not_handed_out(payout, api, clock):
    payout()
    cancelled = api.start("a")
    expired = api.start("b", expires_at=(engine_clock.now() + timedelta(seconds=30)).isoformat())
    assert api.post(f"/operations/{cancelled}/cancel", reason="Withdrawn").json()["status"] == "cancelled"
    clock.sleep(60)
    assert api.poll() is None
    assert [api.claim(each).json()["state"] for each in (cancelled, expired)] == ["cancelled"] * 2


def test_a_later_stage_is_claimed_after_the_earlier_and_reads_its_details(payout, api):
    payout(stage='[operations.payout.stages.advise]\nprovider="bank"\nlookup=false\nafter="transfer"')
    started = api.start()
    assert api.claim(started, "advise").json()["state"] == "waiting"
    api.report(api.poll(), "done", details={"fee": 2})
    assert api.claim(started, "advise").json()["results"]["transfer"] == {"fee": 2}


def test_a_stage_that_workers_run_cannot_be_claimed(notice, api):
    notice()
    started = api.start(operation="notice")
    assert problem(api.claim(started, "notify")) == (409, "not-claimable") and api.poll() is None
    assert Stage.objects.get().state == "ready"


def test_a_remote_stage_declared_in_python_is_asked_whether_it_is_still_wanted(api):
    operation = Operation("payout")
    operation.stage(print, name="transfer", provider=Provider("bank", dedupes_for=None), remote=["send"])
    operation.still_wanted(lambda call: call.key == "wanted")
    assert api.claim(api.start("unwanted")).json()["state"] == "cancelled"
    assert api.claim(api.start("wanted")).status_code == 201


def test_a_token_that_replaces_a_revoked_one_reports_on_its_claims(payout, api):
    payout()
    api.start()
    claim = api.poll()
    tokens.revoke(api.token.name)
    assert problem(api.report(claim, "done")) == (401, "unauthenticated")
    assert Caller().report(claim, "done").json()["state"] == "done"


def test_after_a_restore_a_redo_needs_an_answer_about_the_reference_that_may_have_been_used(
    payout, api, clock
):
    payout(dedupes_for='"1m"')
    started = api.start()
    api.report(api.poll(), "rejected", provider_ref="t1")
    with locked_batch() as batch:
        batch.lock([started])
        redo.doubt_restored(batch, *batch.stages.values(), batch.time - 1)
    while lookup := api.poll(steps=["lookup"]):
        api.report(lookup, "absent")
    grant(started, risk="may_duplicate")
    check = api.poll()
    assert check["next_reference"] not in ("", check["reference"])
    api.report(check, "absent", next_outcome={"outcome": "done", "provider_ref": "t2"})
    assert api.poll(steps=["send"]) is None and api.stage(started)["state"] == "done"


@pytest.mark.parametrize(("replaceable", "kept"), [("true", False), ("false", True)])
def test_a_wrong_result_under_the_next_reference_is_left_out_only_if_it_is_to_be_replaced(
    replaceable, kept, payout, api, clock
):
    payout(stage=f"replaceable = {replaceable}")
    started = api.start()
    api.report(api.poll(), "unknown")
    clock.sleep(20)
    lookup = api.poll()
    Claim.objects.filter(id=lookup["id"]).update(next_reference="next")
    api.report(lookup, "absent", next_outcome={"outcome": "mismatch"})
    assert Evidence.objects.filter(stage__operation_id=started, kind="mismatch").exists() == kept


def test_an_unknown_with_a_wait_holds_the_provider_as_it_does_from_a_worker(payout, api, clock):
    payout()
    api.start("first")
    api.report(api.poll(), "unknown", retry_after=30, status=503)
    api.start("second")
    clock.sleep(20)
    assert api.poll(steps=["send"]) is None
    clock.sleep(11)
    assert api.poll(steps=["send"])["key"] == "second"
    assert Stage.objects.get(operation__key="first").facts.sends[0].verdict == "errored"


def test_a_refused_key_uses_no_attempt(payout, api, clock):
    payout(provider="attempts = 1")
    started = api.start()
    api.report(api.poll(), "retry", key_refused=True)
    assert api.stage(started)["state"] == "ready"


def test_a_send_is_not_handed_out_once_still_wanted_has_used_up_its_time(payout, api, clock):
    payout(provider="attempts = 1").still_wanted(lambda call: clock.sleep(11) or True)
    api.start()
    assert api.poll() is None
    assert (Stage.objects.get().concern, "still_wanted" in Stage.objects.get().last_error) == (
        "exhausted",
        True,
    )


def test_the_sweep_forgets_claims_only_when_they_are_old(payout, api, clock, monkeypatch):
    payout()
    api.start()
    api.poll()
    for days, left in ((29, 1), (2, 0)):
        clock.sleep(days * 86_400)
        tasks.run()
        assert Claim.objects.count() == left
