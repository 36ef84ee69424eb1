"""Awkward corners: host code that misbehaves, slow rates, broken lookups, and stages of other releases."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction

from reconcile import Accepted, Done, Operation, Provider, Rejected, Retry, Unknown, conf
from reconcile.core import registry
from reconcile.core.states import Source
from reconcile.db import clock as engine_clock
from reconcile.engine import claims, evidence, results
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.engine.capacity.limits import ProviderLimits
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.due import Queue, handlers_by_provider
from reconcile.errors import ReconcileError
from reconcile.models import Gate
from reconcile.providers.events import Event
from reconcile.webhooks import matching, storing
from reconcile.worker import inline, lane
from reconcile.worker.perform import perform
from reconcile.worker.runner import Runner
from tests.support import stage_of, wait_for


def one_stage(name, send, operation=None, **provider):
    declared = Operation(name, **(operation or {}))
    made = Provider(name, **{"dedupes_for": None, **provider})
    return declared, declared.stage(send, provider=made, name="send")


def take_a_workers_turn(provider):
    """Unlike `clock.settle`, it chooses a breaker's probe as a worker does. Returns the steps taken."""
    queue = Queue("interactive", provider, handlers_by_provider()[provider])
    with locked_batch() as batch:
        gates = ProviderLimits([provider], "interactive", (), wait=True)
        allowed = gates.allowance(registry.providers[provider], 1, batch.time)
        jobs = claims.claim_from(batch, queue, gates, Pauses(()), allowed)
        gates.save()
    for job in jobs:
        results.report(perform(job))
    return [job.step for job in jobs]


def drain():
    end = engine_clock.ticks() + 10
    Runner("interactive").run(lambda: engine_clock.ticks() > end, until_idle=True)


def test_an_on_commit_callback_that_raises_loses_no_claimed_send(transactional_db):
    noisy, stage = one_stage("noisy", lambda call: Done())
    other, _ = one_stage("other", lambda call: Done())
    stage.on_change(lambda change: transaction.on_commit(lambda: 1 / 0))
    noisy.start("k")
    records = [other.start(n) for n in range(3)]
    drain()
    assert [stage_of(each).state for each in records] == ["done"] * 3


def test_an_on_change_that_breaks_a_deferred_constraint_stalls_nobody_else(transactional_db):
    noisy, stage = one_stage("noisy", lambda call: Done())
    other, _ = one_stage("other", lambda call: Done())
    stage.on_change(lambda change: User.groups.through.objects.create(user_id=999, group_id=999))
    noisy.start("k")
    record = other.start("k")
    drain()
    assert stage_of(record).state == "done"


@pytest.mark.parametrize("how", ["expiry", "cancel"])
def test_a_reversal_opens_a_case_though_the_work_expired_or_was_cancelled_after_its_send(how, clock):
    options = {"expires_after": 60} if how == "expiry" else {}
    operation, stage = one_stage("pay", lambda call: Accepted(provider_ref="r1"), options, lookup_after=[100])
    said = [Done(provider_ref="r1")]
    stage.lookup(lambda call: said[-1])
    record = operation.start("k")
    inline.run_due(record.id)
    if how == "cancel":
        operation.cancel("k")
    clock.settle()
    assert stage_of(record).state == "done"
    said.append(Rejected("Failed.", provider_ref="r1"))
    evidence.take(evidence.Report(stage_of(record).id, said[-1], Source.WEBHOOK))
    assert stage_of(record).state == "unknown"
    clock.settle()
    assert (stage_of(record).state, stage_of(record).cases.get().reason) == ("failed", "reversed")


def test_a_declared_error_on_a_read_does_not_excuse_the_write_before_it(clock):
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_POST(self):
            posts.append(self.path)
            self.answer(200)

        def do_GET(self):
            self.answer(503)

    class Careful(Provider):
        def classify(self, error):
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 503:
                return Retry(reason="Its 503 means that the request was not processed.")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        operation = Operation("pay")

        @operation.stage(provider=Careful("pay", f"http://127.0.0.1:{server.server_port}", dedupes_for=None))
        def send(call):
            call.http.post("/payments")
            call.http.get("/payments/1")
            return Done()

        record = operation.start("k")
        clock.settle()
        server.shutdown()
    assert (len(posts), stage_of(record).state) == (1, "unknown")


def test_a_stage_that_works_before_its_request_is_sent_under_a_slow_rate(clock):
    sent = []

    def send(call):
        clock.sleep(0.1)  # Rendering the message.
        call.permit()
        sent.append(call.reference)
        return Done()

    operation, _ = one_stage("slow", send, rate="5/m")
    record = operation.start("k")
    clock.settle(within=200)
    assert (len(sent), stage_of(record).attempts.count()) == (1, 1)


def test_a_provider_whose_lookups_alone_are_broken_is_probed_with_a_send(clock):
    operation, stage = one_stage("post", lambda call: Accepted(), lookup_after=[5, 30])
    stage.lookup(lambda call: 1 / 0)
    records = [operation.start(n) for n in range(30)]
    for each in records:
        inline.run_due(each.id)
    clock.sleep(6)
    for each in records:
        inline.run_due(each.id)
    assert Gate.objects.get().opened_at
    operation.start("new")
    steps = []
    for _ in range(8):
        clock.sleep(61)
        steps += take_a_workers_turn("post")
    assert "send" in steps


def test_lookups_that_stay_inconclusive_reach_a_person_though_they_open_the_breaker(clock):
    operation, stage = one_stage("post", lambda call: 1 / 0, lookup_after=[1, 1, 1])
    stage.lookup(lambda call: 1 / 0)
    records = [operation.start(n) for n in range(3)]
    for _ in range(60):
        take_a_workers_turn("post")
        clock.sleep(1)
    assert Gate.objects.get(provider="post").opened_at
    assert [stage_of(each).concern for each in records] == ["unknown"] * 3


def test_a_provider_with_no_base_url_is_told_so(clock):
    operation, _ = one_stage("post", lambda call: call.http.post("/messages"), attempts=1)
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, stage_of(record).last_error) == (
        "failed",
        "Not sent: The URL needs http:// or https:// and a host. Is base_url set?",
    )


def test_a_webhook_may_name_the_account_that_is_also_the_user_name(clock):
    operation, _ = one_stage(
        "sms",
        lambda call: Accepted(provider_ref="m1"),
        auth=("acct_123456", "s3cret-token"),
        account="acct_123456",
    )
    record = operation.start("k")
    inline.run_due(record.id)
    storing.store("sms", [Event("e1", "delivered", Done(provider_ref="m1", account="acct_123456"))])
    matching.match_events()
    assert stage_of(record).state == "done"


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "https://sk_live_abcdef:@pay.example"},
        {"base_url": "https://pay.example/?key=sk_live_abcdef"},
        {"auth": httpx.BasicAuth("sk_live_abcdef", "")},
        {"secrets": "sk_live_abcdef"},
    ],
)
def test_ext_7_a_live_key_is_recognised_wherever_it_is_given(options):
    assert Provider("pay", dedupes_for=None, **options).live


def test_an_accepted_stage_that_no_release_knows_gets_a_case(clock):
    with registry.scratch():
        operation, _ = one_stage("post", lambda call: Accepted(), lookup_after=[5])
        record = operation.start("k")
        inline.run_due(record.id)
    clock.settle(within=3600)
    assert stage_of(record).concern


def test_a_cancel_holds_though_this_release_does_not_know_the_stage(clock):
    sent = []
    operation, _ = one_stage("post", lambda call: Retry() if call.attempt == 1 else sent.append(1) or Done())
    record = operation.start("k")
    inline.run_due(record.id)
    with registry.scratch():
        registry.handlers.clear()
        operation.cancel("k")
    clock.settle()
    assert (sent, stage_of(record).state) == ([], "cancelled")


def test_a_local_stage_that_overran_once_does_not_stop_the_lane_behind_a_long_call(transactional_db):
    release, overran = threading.Event(), threading.Event()
    long, _ = one_stage("long", lambda call: release.wait(60) and Done(), deadline=60)
    other, _ = one_stage("other", lambda call: Done())
    books = Operation("books")

    @books.stage(deadline=0.5, attempts=1)
    def write(call):
        engine_clock.sleep(1.5)
        overran.set()

    long.start("k")
    stop = threading.Event()
    thread = threading.Thread(target=lane.serve, args=("interactive", stop.is_set), kwargs={"sweeps": False})
    thread.start()
    try:
        wait_for(lambda: stage_of(long.get("k")).state == "sending")
        books.start("k")
        assert overran.wait(20)
        record = other.start("k")
        wait_for(lambda: stage_of(record).state == "done" or not thread.is_alive(), timeout=6)
    finally:
        release.set()
        stop.set()
        thread.join()


def test_a_stage_whose_row_cannot_be_read_goes_to_a_person_and_stalls_nobody_else(transactional_db):
    operation, _ = one_stage("post", lambda call: Done())
    broken, whole = operation.start("broken"), operation.start("whole")
    broken.stages.update(known={"sends": [1]})
    drain()
    assert (stage_of(whole).state, stage_of(broken).state) == ("done", "ready")
    assert "TypeError" in stage_of(broken).last_error
    assert stage_of(broken).cases.filter(closed_at=None).exists()


def test_a_malformed_outcome_is_unknown(clock):
    operation, stage = one_stage("post", lambda call: Unknown(), lookup_after=[1])
    stage.lookup(lambda call: Unknown(ValueError()))
    record = operation.start("k")
    clock.settle()
    assert stage_of(record).concern == "unknown"


def test_a_reply_is_kept_when_its_operation_is_busy_at_first_and_then_claimed_from(
    transactional_db, monkeypatch
):
    operation, _ = one_stage("pair", lambda call: Done())
    operation.stage(lambda call: Done(), name="other", provider=registry.providers["pair"])
    record, runner, lock = operation.start("k"), Runner("interactive"), StageBatch.lock
    runner._unrecorded.append(perform(claims.claim_stage(stage_of(record).id)))
    monkeypatch.setattr(StageBatch, "lock", lambda *_, **__: monkeypatch.setattr(StageBatch, "lock", lock))
    runner.run(lambda: False, until_idle=True)
    assert record.states() == {"send": "done", "other": "done"}


def test_a_round_that_cannot_take_a_turn_fails_and_leaves_the_work_waiting(
    transactional_db, clock, monkeypatch
):
    record = one_stage("stuck", lambda call: Done())[0].start("k")
    monkeypatch.setattr(claims, "prepare", lambda: connection.cursor().execute("SELECT * FROM gone"))
    with pytest.raises(ReconcileError, match="interactive lane kept failing"):
        lane.one_round(50)
    assert stage_of(record).state == "ready"


@pytest.mark.parametrize("name", ["live", "prod-eu", "production2", "prd", "city", "eu-staging", ""])
def test_an_environment_that_may_be_production_is_refused(name, configure):
    configure(ENVIRONMENT=name)
    with pytest.raises(ImproperlyConfigured, match="could be either"):
        conf.options()


@pytest.mark.parametrize("name", ["Staging", "staging-eu", "dev2", "preview/41"])
def test_another_environment_may_have_a_suffix(name, configure):
    configure(ENVIRONMENT=name)
    assert not conf.options().production
