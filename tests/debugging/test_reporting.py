"""The signal, and Sentry with its real SDK."""

import gzip
import json
import logging

import httpx
import pytest
import sentry_sdk
from sentry_sdk.integrations.httpx import HttpxIntegration
from sentry_sdk.integrations.logging import EventHandler
from sentry_sdk.transport import Transport

from reconcile import InDoubt, Operation, Provider, at_most_once, signals
from reconcile.models import OperationRecord
from reconcile.testing.clock import run_to_rest
from tests.debugging.conftest import logs_of
from tests.debugging.test_logs import page_of, sends
from tests.support import stage_of, wait_for, wait_for_state

MARK = "PRIVATE"


def bug(call):
    a_local = f"{MARK}-local"
    call.http.post("/v1/transfers", params={"to": call.input["name"]}, json={"note": a_local})
    try:
        int(call.input["name"])
    except ValueError as error:
        raise ExceptionGroup("some", [KeyError(call.input["name"])]) from error


@pytest.fixture
def events():
    """Only the integrations that a test needs, since each patches its library for good."""
    found = []

    class Local(Transport):
        def capture_envelope(self, envelope):
            found.extend(filter(None, [envelope.get_event()]))

    options = {"default_integrations": False, "auto_enabling_integrations": False}
    sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Local, attach_stacktrace=True, **options)
    logging.getLogger("reconcile").addHandler(handler := EventHandler(logging.ERROR))
    yield found
    logging.getLogger("reconcile").removeHandler(handler)
    sentry_sdk.get_client().close()
    sentry_sdk.Scope.get_global_scope().set_client(None)


def test_the_signal_carries_the_exception_and_says_whether_it_is_a_bug(run, bank, raised):
    bank.replies["*"] = (None, "")
    stage = run(sends, lookup=lambda call: {}["id"], within=2)
    send, lookup, *_ = raised
    assert (type(send["exception"]), send["step"], send["bug"]) == (httpx.RemoteProtocolError, "send", False)
    assert (type(lookup["exception"]), lookup["step"], lookup["bug"]) == (KeyError, "lookup", True)
    assert (send["sender"], send["call"].key) == (stage.definition.operation, "order-1")


def test_a_receiver_that_fails_changes_nothing_and_logs_no_content(run, bank, caplog, request):
    def fail(**_):
        raise ValueError(MARK)

    signals.stage_raised.connect(fail)
    request.addfinalizer(lambda: signals.stage_raised.disconnect(fail))
    bank.replies["*"] = (422, {})
    assert run(sends).state == "failed"
    assert "receiver_failed" in caplog.text and MARK not in caplog.text


def test_the_receiver_of_an_async_stage_may_use_the_database(bank, workers, request):
    counts = []

    def count(**_):
        counts.append(OperationRecord.objects.count())

    async def send(call):
        await call.http.get("/balance")
        return call.input["amount"]

    signals.stage_raised.connect(count)
    request.addfinalizer(lambda: signals.stage_raised.disconnect(count))
    operation = Operation("pay")
    provider = Provider("bank", bank.url, dedupes_for=None, attempts=1, effects_through_call=True)
    operation.stage(send, provider=provider)
    record = operation.start("k")
    workers.in_thread()
    stage = wait_for_state(record, "failed")
    [log] = logs_of(stage)
    assert (counts, stage.concern, log.requests[0].path) == ([1], "code_error", "/balance")
    assert log.traceback.splitlines()[1].endswith("in send")


def test_a_bug_reaches_sentry_once_without_input_or_locals(run, events):
    with sentry_sdk.isolation_scope() as scope:
        scope.add_breadcrumb(message=f"{MARK}-query")
        scope.set_extra("job", f"{MARK}-argument")
        run(bug, {"name": f"{MARK}-name"})
    [event] = events
    assert {raised["type"] for raised in event["exception"]["values"]} >= {"KeyError", "ExceptionGroup"}
    assert event["tags"]["reconcile.stage"] == "transfer" and MARK not in json.dumps(event)


def test_an_error_that_is_logged_reaches_sentry_without_locals(clock, events):
    operation = Operation("books")
    operation.stage(lambda call: None, name="book").on_change(lambda change: change.input["total"])
    run_to_rest(operation.start("k", {"name": f"{MARK}-name"}), 0.5)
    assert "on_change_failed" in json.dumps(events) and '"vars"' not in json.dumps(events)


def test_a_bug_in_on_change_keeps_its_traceback_and_is_told(clock, events, raised, staff):
    def follow(change):
        if change.state == "done":
            int(change.input["iban"])

    operation = Operation("books", masked=["iban"])
    operation.stage(lambda call: None, name="book").on_change(follow)
    stage = stage_of(run_to_rest(operation.start("k", {"iban": f"{MARK}-iban"}), 40))
    logs, bugs = logs_of(stage, "engine"), [event for event in events if "exception" in event]
    assert len(logs) == len(bugs) == 3 < stage.facts.on_change_failures == len(raised)
    assert (raised[0]["step"], bugs[0]["tags"]["reconcile.step"]) == ("on_change", "on_change")
    assert logs[0].error == "ValueError" and MARK not in str(logs) + json.dumps(events)
    page = page_of(stage, staff.operator)
    assert "See the error" in page and "in follow" in page


class SdkError(Exception):
    pass


def wrapped_timeout(call):
    try:
        raise TimeoutError
    except TimeoutError:
        raise SdkError  # noqa: B904 As SDKs do.


@pytest.mark.parametrize("send", [sends, wrapped_timeout])
def test_an_expected_timeout_does_not(send, run, bank, events, raised):
    bank.replies["*"] = lambda request: (request.rfile.read(1), (None, ""))[1]
    assert run(send, read_timeout=0.05).state == "unknown"
    assert (len(raised), events) == (1, [])


def test_a_bug_in_a_local_stage_or_in_still_wanted_does(bank, clock, events):
    operation = Operation("books")
    operation.stage(lambda call: {}["total"], name="book", attempts=1)
    operation.stage(sends, provider=Provider("bank", bank.url, dedupes_for=None, attempts=1), after=[])
    operation.still_wanted(lambda call: 1 / 0)
    run_to_rest(operation.start("k"))
    kinds = sorted(event["exception"]["values"][0]["type"] for event in events)
    assert kinds == ["KeyError", "ZeroDivisionError"]


def test_a_protected_functions_bug_is_not_reported_again_by_its_caller(bank, transactional_db, events):
    @at_most_once(provider=Provider("bank", bank.url, dedupes_for=None), key="order")
    def pay(order):
        raise KeyError("total")

    for _call in range(2):  # The repeat has no bug behind it, so it is the host's own news.
        with pytest.raises(InDoubt) as caught:
            pay("k")
        sentry_sdk.capture_exception(caught.value)
    assert [event["exception"]["values"][-1]["type"] for event in events] == ["KeyError", "InDoubt"]


def declare_bug(url):
    operation = Operation("pay")
    operation.stage(bug, provider=Provider("bank", url, dedupes_for=None))
    return operation


def start_sentry(url):
    sentry_sdk.init(url.replace("//", "//key@") + "/1", integrations=[HttpxIntegration()])


@pytest.mark.long
def test_a_real_worker_with_the_default_set_up_delivers_it_before_it_ends(bank, workers, declare):
    bodies = []

    def take(request):
        assert request.headers["content-encoding"] == "gzip"
        bodies.append(gzip.decompress(request.body).decode())
        return 200, {}

    bank.replies["/api/1/envelope/"] = take
    record = declare(declare_bug, url=bank.url).start("k", {"name": f"{MARK}-name"})
    declared = [*declare.made, (f"{__name__}.start_sentry", {"url": bank.url})]
    worker = workers.start("--lane", "interactive", declared=declared)
    wait_for_state(record, "unknown")
    worker.terminate()
    wait_for(lambda: worker.poll() is not None)
    [event] = [body for body in bodies if '"exception"' in body]
    assert "KeyError" in event and MARK not in event + workers.logs()
