"""What keeps a redo from being safe, judged on the provider's ledger."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from reconcile import Absent, Done, Operation, Provider
from reconcile.engine import claims, results, unended_sends
from reconcile.errors import Refused
from reconcile.models.proposals import Proposal
from reconcile.models.webhooks import WebhookEvent
from reconcile.proposals import approvals, preview, proposing
from reconcile.providers.events import Event
from reconcile.webhooks import storing
from reconcile.worker import inline
from reconcile.worker.perform import perform
from tests.cases.conftest import MONEY, case_of, fresh
from tests.support import stage_of

PAYMENT = {"to": "buyer@example.com", "amount": 1000, "currency": "EUR"}


@pytest.fixture
def risk_of(staff):
    def assess(record):
        (item,) = preview.preview(staff.operator, [stage_of(record)]).items
        return item.risk, item.risk_why

    return assess


def test_nothing_is_proven_absent_while_the_thread_of_a_send_runs(notice, clock, risk_of):
    operation, account = notice(lookup_after=[1, 100])
    record, seen = operation.start("k"), []
    definition = stage_of(record).definition

    def stall_and_then_send(call):
        call.permit()
        clock.settle(within=300)
        seen.extend([stage_of(record).state, risk_of(record), Proposal.objects.count()])
        return Done(provider_ref=account.plant("messages", call.reference)["id"])

    definition.send = stall_and_then_send
    result = perform(claims.claim_stage(stage_of(record).id))
    assert seen == ["unknown", ("may_duplicate", "still_running"), 0]
    assert [request["method"] for request in account.requests()][:2] == ["GET", "GET"]
    results.report(result)
    assert (stage_of(record).state, len(account.effects())) == ("done", 1)


def test_absence_is_proven_by_a_lookup_after_the_process_has_ended(notice, clock, risk_of):
    operation, account = notice(lookup_after=[30])
    record = operation.start("k")
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as process:
        host = unended_sends.worker_name().rpartition(":")[0]
        claims.claim_stage(stage_of(record).id, worker=f"{host}:{process.pid}")
        clock.settle(within=120)
        assert risk_of(record) == ("may_duplicate", "still_running")
        lookups = len(account.requests())
        process.communicate(b"\n")
    clock.settle(within=600)
    assert (stage_of(record).state, risk_of(record)) == ("missing", ("safe", "proven_absent"))
    assert len(account.requests()) > lookups > 0


@pytest.mark.parametrize(
    ("began", "now", "ended"),
    [(-600, 0, True), (1, 0, False), (1, 86_400, False), (-86_400 + 1, -86_400, False)],
    ids=["id taken over", "same process", "clock jumped ahead", "clock is behind"],
)
def test_a_living_process_has_ended_only_if_it_is_younger_than_the_send(began, now, ended):
    parent = psutil.Process(os.getppid())
    worker = f"{unended_sends.worker_name().rpartition(':')[0]}:{parent.pid}"
    assert unended_sends.has_ended(worker, 1, 1, parent.create_time() + began, time.time() + now) == ended


def test_a_process_on_another_machine_is_never_taken_to_have_ended(notice, clock, risk_of):
    record = notice(lookup_after=[600])[0].start("k")
    claims.claim_stage(stage_of(record).id, worker="elsewhere:1")
    clock.settle(within=3600)
    assert (stage_of(record).state, risk_of(record)) == ("unknown", ("may_duplicate", "still_running"))


@pytest.mark.parametrize("stored", ["before the approval", "after the last lookup"])
def test_a_stored_webhook_is_read_first_and_voids_the_proposal(stored, lost, staff):
    work = lost(account={"lookup_lag": 3600})  # No lookup will show it.
    stage = stage_of(work.record)
    proposal = proposing.propose(staff.operator, work.stages)
    effect = work.account.plant("messages", stage.reference)
    event = Event("e1", "", Done(provider_ref=effect["id"]), stage.reference)
    if stored == "before the approval":
        storing.store("notice", [event])
        with pytest.raises(Refused, match="New evidence"):
            approvals.approve(staff.approver, proposal)
    else:
        approvals.approve(staff.approver, proposal)
        results.report(perform(claims.claim_stage(stage.id, step="lookup")))
        assert stage_of(work.record).step == "send"
        storing.store("notice", [event])
    inline.run_due(work.record.id)
    assert (proposal.risk, fresh(proposal).state, stage_of(work.record).state) == ("safe", "void", "done")
    assert (WebhookEvent.objects.get().status, len(work.account.effects())) == ("pending", 1)


def test_a_preview_does_not_call_a_redo_safe_over_a_stored_webhook(lost, risk_of):
    work = lost(2)
    storing.store("notice", [Event("e1", "", Done(), stage_of(work.record).reference)])
    assert list(map(risk_of, work.records)) == [("may_duplicate", "unread"), ("safe", "proven_absent")]


@pytest.mark.parametrize("kind", ["looks_up", "both"])
def test_an_error_that_stays_open_is_never_proven_absent_and_is_still_looked_up(kind, notice, clock, risk_of):
    operation, account = notice(kind, errors_stay_open=True, lookup_after=[1, 200], stage=MONEY)
    account.script("fail", times=None)
    record = operation.start("k", PAYMENT)
    clock.settle(within=600)
    stage = stage_of(record)
    assert (stage.state, risk_of(record)) == ("unknown", ("may_duplicate", "error_open"))
    assert (fresh(record).user_status, Proposal.objects.count()) == ("processing", 0)
    account.plant("messages", stage.reference)
    clock.settle(within=3600)
    assert (stage_of(record).state, len(account.effects())) == ("done", 1)


def test_any_other_error_is_proven_absent_on_a_declaration_that_the_approver_sees(notice, clock, staff):
    operation, account = notice()
    account.script("fail")
    record = operation.start("k")
    clock.settle(within=60)
    (item,) = preview.preview(staff.operator, [stage_of(record)]).items
    assert (item.risk, [ground["on"] for ground in item.grounds]) == ("safe", ["lookup_lag", "errors_end"])


def second_write(call):
    call.http.post("/messages", json={"ref": "second"})


def crash(call):
    raise RuntimeError


@pytest.mark.parametrize("then", [second_write, crash, lambda call: None], ids=["write", "crash", "none"])
def test_after_a_write_that_got_a_2xx_absence_makes_no_redo_safe(then, new_account, clock, risk_of):
    account, operation = new_account(), Operation("pay")
    bank = Provider("bank", account.url, dedupes_for=None, lookup_lag=0, lookup_after=[1])
    account.script("drop_request", match="second")

    @operation.stage(provider=bank)
    def pay(call):
        call.http.post("/messages", json={"ref": "first"})
        call.http.get("/messages", params={"ref": "first"})
        return then(call)

    pay.lookup(lambda call: Absent())
    record = operation.start("k")
    clock.settle(within=60)
    assert (risk_of(record)[0], Proposal.objects.count()) == ("may_duplicate", 0)
    assert len(account.effects()) == 1


@pytest.mark.parametrize(("has_it", "state"), [(True, "done"), (False, "failed")])
def test_a_refusal_of_money_is_looked_up_before_it_is_final(has_it, state, notice, clock):
    operation, account = notice(stage=MONEY)
    account.script("reject", reason="Already captured.")
    record, told = operation.start("k", PAYMENT), []
    stage = stage_of(record)
    stage.definition.on_change(lambda change: told.append(change.state))
    if has_it:
        account.plant("messages", stage.reference, amount=1000, currency="EUR")
    results.report(perform(claims.claim_stage(stage.id)))
    assert (fresh(record).user_status, stage.cases.count()) == ("processing", 0)
    clock.settle()
    assert (fresh(record).user_status, "failed" in told) == (state, not has_it)
    assert [request["method"] for request in account.requests()] == ["POST", "GET"]
    assert len(account.effects()) == has_it


def test_a_refusal_of_money_stands_if_its_lookup_fails_and_a_person_has_it(notice, clock):
    operation, account = notice(stage=MONEY)
    account.script("reject")
    account.script("fail", on="lookup", times=None)
    record = operation.start("k", PAYMENT)
    clock.settle()
    assert (stage_of(record).state, case_of(record).reason) == ("failed", "rejected")
