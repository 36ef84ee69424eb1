"""What each way of failing proves, judged on the provider's ledger."""

import gzip
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from itertools import pairwise

import httpx
import pytest
from django.db import transaction

from reconcile import (
    Absent,
    Done,
    InsideTransaction,
    Operation,
    Provider,
    Rejected,
    Retry,
    Unknown,
)
from reconcile.models import Gate
from reconcile.providers.http.replies import retry_after
from reconcile.testing.postgres import free_port
from reconcile.worker import inline
from tests.support import KINDS, declare_notice, one_stage, stage_of, wait_for, wait_for_state


@pytest.fixture
def custom(new_account):
    """An operation of one stage that is the given function."""

    def make(send, find=None, operation=None, **options):
        account = new_account()
        options = {"dedupes_for": None, "lookup_lag": 0, "attempts": 2, "lookup_after": [1], **options}
        declared = Operation("custom", **(operation or {}))
        stage = declared.stage(send, name="only", provider=Provider("custom", account.url, **options))
        if find:
            stage.lookup(find)
        return declared, account

    return make


def post(call):
    return call.http.post("/messages", json={"ref": call.reference})


@pytest.mark.parametrize(
    ("fault", "options", "state", "effects"),
    [
        *(("fail", {"status": status}, "unknown", 0) for status in (408, 409, 412, 500, 502, 503, 504)),
        *(("reject", {"status": status}, "failed", 0) for status in (400, 402, 403, 404, 422)),
        ("fail_after_commit", {}, "unknown", 1),
        ("garbage", {}, "unknown", 1),
        ("redirect", {}, "unknown", 0),
        ("huge", {"bytes": 200_000}, "unknown", 1),
    ],
)
def test_ext_2_only_listed_failures_are_definite_and_none_is_sent_again(
    fault, options, state, effects, notice, clock
):
    operation, account = notice("neither", max_response_bytes=100_000)
    account.script(fault, **options)
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, len(account.effects()), len(account.requests())) == (state, effects, 1)
    assert stage_of(record).last_error


@pytest.mark.parametrize("kind", KINDS)
def test_job_5_a_refused_connection_is_retried_with_backoff_until_exhausted(kind, clock):
    operation = declare_notice(f"http://127.0.0.1:{free_port()}", **KINDS[kind], attempts=4, backoff=10)
    record = operation.start("k")
    clock.settle(within=1)
    assert (stage_of(record).state, stage_of(record).concern) == ("ready", "")
    clock.settle()
    stage = stage_of(record)
    assert (stage.state, stage.concern) == ("failed", "exhausted")
    assert set(stage.evidence.values_list("source", "kind")) == {("reply", "retry")}
    times = [attempt.started_at.timestamp() for attempt in stage.attempts.order_by("number")]
    waits = [later - earlier for earlier, later in pairwise(times)]
    assert [wait >= 8 * 2**n for n, wait in enumerate(waits)] == [True] * 3
    assert len({round(wait / 2**n, 1) for n, wait in enumerate(waits)} - {10.0}) > 0


@pytest.mark.parametrize(("then", "options"), [("rate_limit", {}), ("reject", {}), ("fail", {"status": 409})])
def test_a_timeout_followed_by_a_definite_failure_is_still_unknown(then, options, notice, clock):
    operation, account = notice("dedupes")
    account.script("drop_reply")
    account.script(then, times=None, **options)
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, stage_of(record).concern, len(account.effects())) == (
        "unknown",
        "unknown",
        1,
    )


def test_no_send_is_repeated_after_the_keys_window(notice, clock):
    operation, account = notice("dedupes", dedupes_for=100, backoff=30)
    account.script("drop_reply")
    record = operation.start("k")
    clock.settle(within=1)
    assert stage_of(record).step == "send"
    clock.sleep(99)  # The request could not be sure to arrive inside the window.
    clock.settle()
    assert (stage_of(record).concern, len(account.requests())) == ("unknown", 1)


@pytest.mark.parametrize(("commit", "state"), [(True, "done"), (False, "missing")])
def test_an_error_cached_under_the_key_is_settled_by_lookup_not_replayed_for_ever(
    commit, state, notice, clock
):
    operation, account = notice("both")
    account.script("cached_error", commit=commit)
    record = operation.start("k")
    clock.settle()
    sends = [request for request in account.requests() if request["method"] == "POST"]
    assert (stage_of(record).state, len(sends)) == (state, 1 if commit else 3)
    assert {request["key"] for request in sends} == {stage_of(record).reference}


def test_not_found_counts_only_after_the_lag(notice, clock):
    operation, account = notice(lookup_lag=600)
    account.script("drop_request")
    record = operation.start("k")
    clock.settle(within=590)
    assert stage_of(record).evidence.filter(kind="absent").count() == 3
    assert (stage_of(record).state, stage_of(record).concern) == ("unknown", "")
    clock.settle()
    assert stage_of(record).state == "missing"


@pytest.mark.parametrize("lag", [0, None])
def test_lookups_that_fail_or_prove_nothing_leave_it_unknown_with_a_person(lag, notice, clock):
    operation, account = notice(lookup_lag=lag)
    account.script("drop_request")
    if lag is not None:
        account.script("fail", on="lookup", times=None)
    record = operation.start("k")
    clock.settle()
    stage = stage_of(record)
    assert (stage.state, stage.concern, stage.attempts.count()) == ("unknown", "unknown", 1)
    lookups = stage.evidence.filter(source="lookup")
    assert lookups.filter(at__lte=stage.cases.get().opened_at).count() == 3
    # It is still asked about while the case is open, ever more seldom.
    before_last, last = list(lookups.order_by("at").values_list("at", flat=True))[-2:]
    assert (last - before_last).total_seconds() > 3600


def test_a_lookup_that_is_told_to_slow_down_does_not_use_up_the_schedule(notice, clock):
    operation, account = notice()
    account.script("drop_reply")
    account.script("rate_limit", on="lookup", times=5)
    record = operation.start("k")
    clock.settle()
    assert stage_of(record).state == "done"


def test_a_lookup_that_swallows_an_error_cannot_prove_absence(custom, clock):
    def careless(call):
        try:
            call.http.get("/messages", params={"ref": call.reference})
        except httpx.HTTPError:
            return Absent()

    operation, account = custom(
        lambda call: Done(provider_ref=post(call).json()["id"]), careless, deadline=0.5
    )
    account.script("drop_reply")
    account.script("fail", on="lookup", times=None)
    record = operation.start("k")
    clock.settle()
    assert stage_of(record).state == "unknown"


def swallow_as(outcome):
    def send(call):
        try:
            post(call)
        except httpx.HTTPError:
            return outcome

    return send


def raise_own_connect_error(call):
    raise httpx.ConnectError("from a client that the engine cannot see")


@pytest.mark.parametrize(
    ("send", "faults"),
    [
        (swallow_as(Retry()), ["drop_reply"]),
        (swallow_as(Rejected("no")), ["drop_reply"]),
        (lambda call: post(call) and None, []),
        (lambda call: post(call) and Absent(), []),
        (lambda call: (post(call), post(call)), ["slow", "rate_limit"]),
        (lambda call: (post(call), post(call)), ["slow", "reject"]),
        (lambda call: (post(call), call.http.post(f"http://127.0.0.1:{free_port()}/")), []),
        (lambda call: (post(call), raise_own_connect_error(call)), []),
        (lambda call: (post(call), exit()), []),
    ],
)
def test_a_careless_stage_cannot_turn_a_possible_effect_into_a_retry(send, faults, custom, clock):
    operation, account = custom(send)
    for fault in faults:
        account.script(fault, **({"seconds": 0} if fault == "slow" else {}))
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, len(account.effects())) == ("unknown", 1)


@pytest.mark.parametrize(
    ("fault", "options"), [("trickle", {"part": "body"}), ("trickle", {"part": "headers"}), ("hang", {})]
)
def test_ext_1_the_deadline_ends_a_reply_that_never_does(fault, options, notice, db):
    operation, account = notice("neither", deadline=1, read_timeout=600)
    account.script(fault, **options, **({"interval": 0.4} if options else {}))
    record = operation.start("k")
    inline.run_due(record.id)
    assert (stage_of(record).state, stage_of(record).last_error) == ("unknown", "The request timed out.")


def test_ext_1_an_sdk_that_hangs_is_unknown_at_its_deadline_and_its_late_answer_is_evidence(
    custom, workers, configure
):
    configure(THREADS=1, LEASE_GRACE=600)
    answer = threading.Event()
    operation, _ = custom(lambda call: Done() if call.key != "hangs" or answer.wait(60) else None, deadline=1)
    record = operation.start("hangs")
    workers.in_thread()
    assert "deadline of 1 s" in wait_for_state(record, "unknown").last_error
    wait_for_state(operation.start("gets the thread"), "done")
    answer.set()
    assert wait_for_state(record, "done").attempts.count() == 1


def test_ext_1_nothing_is_called_inside_a_transaction(custom, clock):
    operation, account = custom(transaction.atomic(post))
    with transaction.atomic(), pytest.raises(InsideTransaction, match="ATOMIC_REQUESTS"):
        operation.run("inline")
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, account.requests(), operation.get("inline")) == ("failed", [], None)
    assert "inside a database transaction" in stage_of(record).last_error


def test_cap_3_requests_are_capped_for_each_attempt_and_each_operation(custom, clock):
    def page_for_ever(call):
        while True:
            call.http.get("/messages", params={"ref": call.reference})

    operation, account = custom(page_for_ever, max_requests=4, attempts=50, operation={"max_calls": 10})
    record = operation.start("k")
    clock.settle()
    stage = stage_of(record)
    assert (len(account.requests()), stage.attempts.count(), stage.concern) == (10, 3, "exhausted")
    assert "max_requests" in stage.last_error


NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("text", "wait"),
    [
        *[("7", 7), (" 1.5 ", 1.5), ("0", 0), ("7s", 7), ("250ms", 0.25), ("7, 9", 9), ('"7"', 7)],
        *[(formatdate(NOW + 7, usegmt=True), 7), (formatdate(NOW - 7, usegmt=True), 0)],
        *[
            ("Friday, 15-Jan-27 08:00:07 GMT", 7),
            ("Fri Jan 15 08:00:07 2027", 7),
            ("2027-01-15T09:00:07+01:00", 7),
        ],
        *[
            (str(NOW + 7), 7),
            (str((NOW + 7) * 1000), 7),
            ("", None),
            ("soon", None),
            ("-5", None),
            ("nan", None),
        ],
    ],
)
def test_ext_2_retry_after_is_read_in_every_form_against_the_servers_clock(text, wait):
    assert retry_after({"Retry-After": text, "Date": formatdate(NOW, usegmt=True)}) == wait


@pytest.mark.parametrize(
    ("status", "asked", "wait"),
    [(429, "100", 100), (503, "100", 100), (429, "9" * 400, 500)],
    ids=["429", "503", "absurd"],
)
def test_ext_2_retry_after_holds_back_every_call_and_is_bounded(status, asked, wait, notice, clock):
    operation, account = notice("dedupes", max_retry_after=500)
    account.script("rate_limit", status=status, retry_after=asked)
    records = [operation.start(key) for key in "ab"]
    clock.settle(within=wait - 10)
    assert len(account.requests()) == 1
    assert stage_of(records[1]).attempts.count() == 0
    clock.settle(within=20)
    assert [stage_of(started).state for started in records] == ["done", "done"]


@pytest.mark.parametrize("kind", KINDS)
def test_ext_t1_slow_then_failing_then_429_sends_nothing_twice(kind, notice, workers):
    operation, account = notice(kind, read_timeout=1.5, deadline=3, attempts=4, max_backoff=0.2)
    account.script("hang", match="slow")
    account.script("fail", match="failing")
    account.script("rate_limit", match="limited", retry_after="1")
    workers.start("--lane", "interactive", "--processes", "2")
    records = {name: operation.start(name, {"is": name}) for name in ("slow", "failing", "limited")}
    expected = {"both": ("done", "done"), "dedupes": ("done", "done"), "looks_up": ("done", "missing")}
    slow, failing = expected.get(kind, ("unknown", "unknown"))
    for name, state in (("slow", slow), ("failing", failing), ("limited", "done")):
        stage = wait_for_state(records[name], state)
        assert len(account.effects(stage.reference)) == (name != "failing" or state == "done")
        assert stage.operation.user_status == ("done" if state == "done" else "processing")
    assert stage_of(records["slow"]).evidence.order_by("id")[0].kind in ("unknown", "lapsed")
    first, second = (request["at"] for request in account.requests() if request["ref"] == stage.reference)
    assert second - first >= 1
    assert Gate.objects.get().hold_until > first
    wait_for(lambda: not operation.records().filter(stages__leased_until__isnull=False).exists())


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.append(dict(self.headers))
            body = gzip.compress(b" " * int(self.path[1:]) + b"{}")
            self.send_response(200)
            for header in (
                ("Content-Encoding", "gzip"),
                ("Set-Cookie", "a=b"),
                ("Content-Length", len(body)),
            ):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    served = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{running.server_port}", served
        running.shutdown()


def test_the_cap_on_a_reply_holds_after_decompression_and_nothing_rides_on_to_the_next_call(
    server, custom, clock
):
    url, served = server

    def send(call):
        if call.key == "10":
            call.http.headers["X-Tenant"] = "first"
        return Done(details=call.http.get(f"{url}/{call.key}").json())

    operation, _ = custom(send, max_response_bytes=10_000)
    records = [operation.start(size) for size in (10, 20, 1_000_000)]
    clock.settle()
    assert [stage_of(started).state for started in records] == ["done", "done", "unknown"]
    assert [("X-Tenant" in headers, "Cookie" in headers) for headers in served] == [
        (True, False),
        *[(False, False)] * 2,
    ]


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


def test_a_provider_with_no_base_url_is_told_so(clock):
    operation, _ = one_stage("post", lambda call: call.http.post("/messages"), attempts=1)
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, stage_of(record).last_error) == (
        "failed",
        "Not sent: The URL needs http:// or https:// and a host. Is base_url set?",
    )


def test_a_malformed_outcome_is_unknown(clock):
    operation, stage = one_stage("post", lambda call: Unknown(), lookup_after=[1])
    stage.lookup(lambda call: Unknown(ValueError()))
    record = operation.start("k")
    clock.settle()
    assert stage_of(record).concern == "unknown"
