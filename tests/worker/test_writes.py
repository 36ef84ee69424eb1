"""What a stage says is judged by the requests that it made, and checked here on the provider's ledger."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import respx
import vcr

from reconcile import (
    Absent,
    Accepted,
    DefinitionError,
    Done,
    Operation,
    Provider,
    ReconcileError,
    Rejected,
    Retry,
)
from reconcile.core.redaction import scrub
from reconcile.engine import claims, unended_sends
from reconcile.errors import Refused
from reconcile.outcomes import KeyRefused, Unknown, Unsendable
from reconcile.providers.direct import asking
from reconcile.testing.clock import run_to_rest
from reconcile.testing.postgres import free_port
from reconcile.worker.perform import perform
from tests.manual import examples
from tests.support import stage_of, wait_for


class Far(BaseHTTPRequestHandler):
    """A path is the status to answer with. /held waits to be let go, and /guarded wants credentials."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append((self.command, self.path, self.headers.get("Idempotency-Key")))
        if self.path == "/held":
            self.server.let_go.wait(30)
        locked = self.path == "/guarded" and "Authorization" not in self.headers
        self.send_response(401 if locked else int(self.path[1:]) if self.path[1:].isdigit() else 200)
        self.send_header("WWW-Authenticate", 'Digest realm="far", nonce="n", qop="auth"')
        self.send_header("Location", "/429")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def far():
    with ThreadingHTTPServer(("127.0.0.1", 0), Far) as server:
        server.heard, server.let_go = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.let_go.set()
        server.shutdown()


@pytest.fixture
def declare(far, clock):
    def make(send, find=None, classify=None, **options):
        provider = Provider("far", far.url, **{"dedupes_for": None, "lookup_lag": 0, **options})
        if classify:
            provider.classify = classify
        operation = Operation("job")
        stage = operation.stage(send, name="only", provider=provider)
        if find:
            stage.lookup(find)
        return operation

    return make


def claim(record):
    return claims.claim_stage(stage_of(record).id)


def send_once(operation, key="k"):
    result = perform(claim(operation.start(key)))
    return result.outcomes[0][1], result


def look_once(operation, clock):
    record = operation.adopt("k", references={"only": "R-1"})
    clock.sleep(60)
    result = perform(claim(record))
    return result.outcomes[0][1], result


def acting(script, then=None):
    """Makes the requests and returns `then` in spite of any error. Without one, it raises the last error."""

    def act(call):
        error = None
        for step in filter(None, script.split(", ")):
            method, _, path = step.partition(" ")
            try:
                if method == "permit":
                    call.permit()
                else:
                    call.http.request(
                        method, f"http://127.0.0.1:{free_port()}/" if path == "nowhere" else path
                    )
            except httpx.HTTPError as caught:
                error = caught
        if then is None:
            raise error
        return then

    return act


@pytest.mark.parametrize("said", [Retry(), Rejected("No."), None], ids=["retry", "rejected", "raised"])
@pytest.mark.parametrize(
    "script",
    [
        "POST 500",
        "POST 303",
        "POST 200, GET 429",
        "POST 200, GET 404",
        "POST 200, POST 422",
        "POST 200, POST nowhere",
        "POST 504, GET 200",
        "POST 500, POST 200",
        "permit, POST 429",
        "GET 429, permit, permit",
    ],
)
def test_a_possible_effect_is_unknown_whatever_the_stage_returns_or_raises(script, said, declare):
    outcome, _ = send_once(declare(acting(script, said)))
    assert outcome.kind == "unknown"


@pytest.mark.parametrize("said", [Retry(), Rejected("Declined.", provider_ref="ch_1")])
@pytest.mark.parametrize(
    "script",
    ["", "GET 500", "POST 200", "GET 404, POST 200", "POST 429, POST 422", "permit"],
)
def test_a_stage_may_say_what_one_answered_write_or_its_last_permit_came_to(script, said, declare):
    assert send_once(declare(acting(script, said)))[0] == said


@pytest.mark.parametrize(("said", "kind"), [(Retry(), "unknown"), (Rejected("Declined."), "rejected")])
def test_a_write_that_was_read_back_may_have_failed_but_is_not_to_be_made_again(said, kind, declare):
    assert send_once(declare(acting("POST 200, GET 200", said)))[0].kind == kind


@pytest.mark.parametrize("said", [Unsendable("Not sent: a bad address."), Retry(provider_ref="pending_1")])
@pytest.mark.parametrize("script", ["POST 200", "permit"])
def test_an_outcome_that_cannot_be_about_the_write_does_not_undo_it(script, said, declare):
    outcome, _ = send_once(declare(acting(script, said)))
    assert (outcome.kind, outcome.provider_ref) == ("unknown", said.provider_ref)


def test_an_error_from_before_a_permit_does_not_speak_for_it(declare):
    assert send_once(declare(acting("GET 429, permit")))[0].kind == "unknown"


@pytest.mark.parametrize("said", [Retry(), Unknown("It broke."), None])
def test_the_status_of_a_write_that_got_a_5xx_is_kept(said, declare):
    assert send_once(declare(acting("POST 502, POST 409", said)))[0].status == 502


@pytest.mark.parametrize(("script", "kind"), [("POST 503", "retry"), ("POST 200, POST 503", "unknown")])
@pytest.mark.parametrize("said", [Retry(), None])
def test_classify_declares_a_5xx_harmless_for_that_request_alone(script, kind, said, declare):
    assert send_once(declare(acting(script, said), classify=lambda error: Retry()))[0].kind == kind


def test_an_sdk_built_on_call_http_may_wrap_its_errors(declare):
    def send(call):
        try:
            call.http.post("/503")
        except httpx.HTTPError as error:
            raise BlockingIOError from error

    operation = declare(send, classify=lambda error: Retry() if isinstance(error, BlockingIOError) else None)
    assert send_once(operation)[0].kind == "retry"


def test_a_refusal_at_the_end_of_a_redirect_does_not_undo_the_write(declare, far):
    outcome, _ = send_once(declare(lambda call: call.http.post("/303", follow_redirects=True)))
    assert (outcome.kind, [path for _, path, _ in far.heard]) == ("unknown", ["/303", "/429"])


@pytest.mark.parametrize("said", [Done(), Accepted()])
@pytest.mark.parametrize(
    ("script", "believed"),
    [
        *[(script, False) for script in ("POST nowhere", "POST 429", "POST 401", "GET 200, POST 500")],
        *[
            (script, True)
            for script in ("GET 200", "POST 409", "POST 422", "POST 500, GET 200", "POST 200, GET 500")
        ],
    ],
)
def test_success_is_believed_only_if_a_reply_can_have_said_so(script, believed, said, declare):
    assert send_once(declare(acting(script, said)))[0].kind == (said.kind if believed else "unknown")


@pytest.mark.parametrize(
    ("script", "several"),
    [("POST 200, POST 422", True), ("permit, permit", True), ("POST 429, POST 200, GET 200", False)],
)
def test_a_result_says_whether_a_possible_effect_was_followed_by_another_write(script, several, declare):
    assert send_once(declare(acting(script, Done())))[1].several_writes == several


@pytest.mark.parametrize("said", [Retry(), Done()])
def test_an_attempt_is_running_and_in_doubt_while_its_thread_has_a_write_on_the_wire(said, declare, far):
    was_running = []

    def send(call):
        pool.submit(call.http.post, "/held")
        wait_for(lambda: far.heard)
        pool.submit(let_go_after_the_function, call)
        return said

    def let_go_after_the_function(call):
        wait_for(lambda: call.line.record.exchanges[0].outlived)
        was_running.append((job.stage_id, 1) in unended_sends.calls)
        far.let_go.set()

    job = claim(declare(send).start("k"))
    with ThreadPoolExecutor(2) as pool:
        result = perform(job)
        assert far.let_go.is_set() and (job.stage_id, 1) not in unended_sends.calls
    assert (result.outcomes[0][1].kind, was_running) == ("unknown", [True])


def test_a_write_that_is_still_waiting_its_turn_when_the_stage_returns_never_leaves(declare, far):
    def send(call):
        exchanges = call.line.record.exchanges
        pool.submit(call.http.get, "/held")
        wait_for(lambda: far.heard)
        pool.submit(call.http.post, "/200")
        wait_for(lambda: len(exchanges) == 2)
        pool.submit(lambda: wait_for(lambda: exchanges[1].outlived) and far.let_go.set())
        return Retry()

    with ThreadPoolExecutor(3) as pool:
        outcome, _ = send_once(declare(send))
    assert (outcome.kind, far.heard) == ("retry", [("GET", "/held", None)])


def test_a_permit_taken_in_another_thread_may_still_be_in_use(declare):
    with ThreadPoolExecutor(1) as pool:
        outcome, _ = send_once(declare(lambda call: pool.submit(call.permit).result() or Retry()))
    assert outcome.kind == "unknown"


def test_a_client_or_a_call_that_is_kept_is_refused_before_anything_leaves(declare, far):
    kept, others = [], []

    def send(call):
        kept.append((call, call.http))
        if call.key == "first":  # Another attempt runs while this one has not ended.
            others.append(send_once(operation, "meanwhile")[0])
            return Retry()
        return kept[0][1].post("/200")

    operation = declare(send, dedupes_for=60)
    send_once(operation, "first")
    others.append(send_once(operation, "later")[0])
    for use in (kept[0][0].permit, lambda: kept[0][1].post("/200")):
        with pytest.raises(ReconcileError, match="after its attempt had ended"):
            use()
    assert ([outcome.kind for outcome in others], far.heard) == (["retry", "retry"], [])


@pytest.mark.parametrize(
    ("script", "said", "kind"),
    [
        ("GET 404", Absent(), "absent"),
        ("POST 200", Absent(), "absent"),
        ("GET 500", Done(), "done"),
        ("GET 500, GET 200", Absent(), "unknown"),
        ("GET 500", Rejected("It failed."), "unknown"),
        ("GET 403", Absent(), "unknown"),
    ],
)
def test_a_lookup_that_swallows_an_error_cannot_say_that_no_effect_stands(script, said, kind, declare, clock):
    assert look_once(declare(print, acting(script, said)), clock)[0].kind == kind


def test_a_lookup_cannot_prove_absence_from_part_of_a_reply(declare, clock):
    assert look_once(declare(print, acting("GET 206", Absent())), clock)[0].kind == "unknown"


class Refresh(httpx.Auth):
    def __init__(self, url, *, first=False, **body):
        self.ask, self.first = httpx.Request("POST", url, data=body), first

    def auth_flow(self, request):
        if self.first or (yield request).status_code == 401:
            (yield self.ask).raise_for_status()
            request.headers["Authorization"] = "fresh"
            yield request


@pytest.mark.parametrize("flow", ["digest", "token"])
def test_an_auth_flow_sees_its_401_and_only_the_stages_request_bears_the_key(flow, declare, far):
    auth = httpx.DigestAuth("user", "digest-word") if flow == "digest" else Refresh(f"{far.url}/token")
    outcome, result = send_once(declare(acting("POST guarded", Done()), auth=auth, dedupes_for=60))
    assert (outcome.kind, result.several_writes, result.key_refused) == ("done", False, False)
    assert [key for _, path, key in far.heard if path == "/guarded"] == [result.claimed.call.reference] * 2
    assert [key for _, path, key in far.heard if path == "/token"] == [None] * (flow == "token")


@pytest.mark.parametrize(
    ("path", "body", "kind"),
    [
        ("token", {}, Retry),
        ("500", {"grant_type": "refresh_token"}, Retry),
        ("400", {"grant_type": "refresh_token"}, KeyRefused),
        ("500", {}, Unknown),
    ],
)
def test_a_request_that_plainly_fetches_a_token_is_no_write(path, body, kind, declare, far):
    auth = Refresh(f"{far.url}/{path}", first=True, **body)
    assert type(send_once(declare(acting("POST 429"), auth=auth))[0]) is kind


def test_reading_may_fetch_a_token_in_a_lookup_and_outside_a_stage(declare, far, clock):
    operation = declare(print, acting("GET guarded", Absent()), auth=Refresh(f"{far.url}/token"))
    assert look_once(operation, clock)[0].kind == "absent"
    with asking(operation.stages["only"].provider) as call:
        assert call.http.get("/guarded").json() == {}


@pytest.mark.parametrize(
    ("script", "said", "kind", "free"),
    [
        ("POST 401", None, KeyRefused, True),
        ("POST 407", None, KeyRefused, True),
        ("POST 401", Rejected("It answered 401."), KeyRefused, True),
        ("permit", KeyRefused(), KeyRefused, True),
        ("POST 200, POST 401", None, Unknown, False),
    ],
)
def test_a_refused_key_is_no_fault_of_the_send(script, said, kind, free, declare):
    outcome, result = send_once(declare(acting(script, said)))
    assert (type(outcome), result.key_refused, result.free, bool(result.requests)) == (
        kind,
        True,
        free,
        not free,
    )


@pytest.mark.parametrize("said", [None, Absent()])
def test_a_refused_key_is_no_fault_of_the_lookup(said, declare, clock):
    outcome, result = look_once(declare(print, acting("GET 401", said)), clock)
    assert (outcome.kind, result.key_refused, result.free) == ("unknown", True, True)


def test_classify_may_blame_a_401_on_the_work(declare):
    outcome, result = send_once(declare(acting("POST 401"), classify=lambda error: Rejected("Their token.")))
    assert (outcome.kind, result.key_refused) == ("rejected", False)


@pytest.mark.parametrize(
    ("script", "healthy"), [("POST 500, GET 200", False), ("POST 422", True), ("POST 429", None)]
)
def test_a_read_that_works_does_not_hide_a_write_that_failed(script, healthy, declare):
    assert send_once(declare(acting(script)))[1].healthy is healthy


def test_a_still_wanted_that_outlasts_the_deadline_uses_attempts(declare, far, clock):
    operation = declare(acting("POST 200", Done()), attempts=2)
    operation.still_wanted(lambda call: clock.sleep(11) or True)
    record = operation.start("k")
    clock.settle(within=200)
    stage = stage_of(record)
    assert (stage.concern, stage.attempts.count(), far.heard) == ("exhausted", 2, [])
    assert "still_wanted" in stage.last_error


def pay(call):
    with call.http as client:
        return Done(provider_ref=client.post("/pay").json().get("id"))


BREAKS = [(httpx.ConnectError("Refused."), "retry"), (httpx.ReadTimeout("Slow."), "unknown")]


def test_respx_answers_in_place_of_the_provider(declare, far):
    operation = declare(pay)
    with respx.mock:
        replies = [httpx.Response(200, json={"id": "mocked"}), *(error for error, _ in BREAKS)]
        respx.post(f"{far.url}/pay").side_effect = replies
        outcomes = [send_once(operation, key)[0] for key in "abc"]
    assert [outcome.kind for outcome in outcomes] == ["done", "retry", "unknown"]
    assert (outcomes[0].provider_ref, far.heard) == ("mocked", [])


def test_pytest_httpx_answers_in_place_of_the_provider(declare, far, httpx_mock):
    httpx_mock.add_response(json={"id": "mocked"})
    for error, _ in BREAKS:
        httpx_mock.add_exception(error)
    operation = declare(pay)
    assert [send_once(operation, key)[0].kind for key in "abc"] == ["done", "retry", "unknown"]
    assert far.heard == []


def test_vcrpy_records_a_call_and_plays_it_back(declare, far, tmp_path):
    operation = declare(pay)
    for key in "ab":
        with vcr.use_cassette(tmp_path / "pay.yaml"):
            assert send_once(operation, key)[0].kind == "done"
    assert len(far.heard) == 1


def test_the_hosts_transport_carries_every_request_and_no_job_closes_it(declare, far):
    class Guard(httpx.HTTPTransport):
        def handle_request(self, request):
            if errors:
                raise errors.pop(0)
            return super().handle_request(request)

        def __exit__(self, *_):
            pytest.fail("A job closed it.")

        close = __exit__

    errors = [*(error for error, _ in BREAKS), RuntimeError()]
    operation = declare(pay, transport=Guard(verify=False))
    assert [send_once(operation, key)[0].kind for key in "abcd"] == ["retry", "unknown", "unknown", "done"]
    assert len(far.heard) == 1


def test_the_manuals_examples_run(clock):
    names = {}
    for block in examples("calls.md"):
        exec(block.replace("bank.example", "127.0.0.1:1"), names)
    names["test_a_declined_transfer_fails"](run_to_rest)
    courier = names["Courier"]("courier", dedupes_for=None)
    meanings = [type(courier.classify(httpx.Response(status))) for status in (401, 429, 500)]
    assert meanings == [KeyRefused, Retry, type(None)]
    assert stage_of(names["payout"].get("order-1")).provider_ref == "t1"


@pytest.mark.parametrize("environment", ["production", "test"])
def test_the_test_tools_refuse_a_live_key_in_any_environment(environment, declare, far, configure):
    configure(ENVIRONMENT=environment)
    operation = declare(pay, auth=("sk_live_abcdef", ""))
    with pytest.raises(Refused, match="live key"):
        run_to_rest(operation.start("k"))
    assert far.heard == []


@pytest.mark.parametrize(
    ("user", "password", "hidden"),
    [
        ("acmeshop", "a-real-password", False),
        ("key-with-nothing", "", True),
        ("key-with-filler", "X", True),
        ("key-with-word", "api_token", True),
        ("rk_test_beside", "another-password", True),
    ],
)
@pytest.mark.parametrize("form", ["tuple", "object", "url"])
def test_a_user_name_is_a_secret_only_where_it_is_the_key(user, password, hidden, form):
    user += form
    options = {
        "tuple": {"auth": (user, password)},
        "object": {"auth": httpx.BasicAuth(user, password)},
        "url": {"base_url": f"https://{user}:{password}@pay.example"},
    }
    Provider("pay", dedupes_for=None, **options[form])
    assert (scrub(user) != user, scrub(password) != password) == (hidden, password.endswith("password"))


@pytest.mark.parametrize(
    "options",
    [
        {"trust_env": "no"},
        {"errors_stay_open": 1},
        {"failures_are_final": "false"},
        {"transport": httpx.HTTPTransport},
        {"transport": httpx.MockTransport(print), "proxy": "http://127.0.0.1:1"},
    ],
)
def test_a_wrong_option_is_refused_by_name(options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        Provider("pay", dedupes_for=None, **options)


def test_a_container_with_the_same_host_name_does_not_take_a_send_for_ended(monkeypatch, tmp_path):
    host = unended_sends.worker_name().rpartition(":")[0]
    worker_that_is_gone = f"{host}:{2**22 + 1}"
    assert unended_sends.has_ended(worker_that_is_gone, 1, 1, began=0, now=60)
    monkeypatch.setattr(unended_sends, "PROCESS_NAMESPACE", tmp_path)
    monkeypatch.setattr(unended_sends, "_host", unended_sends._host.__wrapped__)
    assert not unended_sends.has_ended(worker_that_is_gone, 1, 1, began=0, now=60)


def test_a_step_that_went_well_is_freed_without_the_collector(declare):
    operation = declare(lambda call: call.http.post("/200") and Done())
    claimed = claims.claim_stage(stage_of(operation.start("k")).id)
    call = weakref.ref(claimed.call)
    gc.disable()
    try:
        assert perform(claimed).outcomes[0][1].kind == "done"
        del claimed
        assert call() is None
    finally:
        gc.enable()
