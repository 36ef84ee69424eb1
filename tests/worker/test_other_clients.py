"""The exceptions of clients other than `call.http` are believed only as far as they prove anything."""

import asyncio
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import aiohttp
import httpx
import pytest
import requests
import stripe
import urllib3

from reconcile import Absent, DefinitionError, Done, Provider, Rejected, Retry, Unknown
from reconcile.engine import claims
from reconcile.outcomes import KeyRefused
from reconcile.providers.http import network
from reconcile.testing.clock import run_to_rest
from reconcile.worker.perform import perform
from tests.manual import examples
from tests.support import stage_of
from tests.worker.far import declared, step

pytestmark = pytest.mark.usefixtures("clock")


def by_requests(url, method="POST", timeout=30, retries=0):
    with requests.Session() as session:
        session.trust_env = False
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.request(method, url, timeout=timeout).raise_for_status()


def by_urllib3(url, method="POST", timeout=30, retries=1):
    with urllib3.PoolManager() as pool:
        pool.request(method, url, timeout=timeout, retries=retries)


def by_aiohttp(url, method="POST", timeout=30):
    async def ask():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout)) as session:
            await session.request(method, url, raise_for_status=True)

    asyncio.run(ask())


def by_httpx(url, method="POST", timeout=30):
    with httpx.Client(verify=network.tls_context(True), trust_env=False, follow_redirects=True) as client:
        client.request(method, url, timeout=httpx.Timeout(30, read=timeout)).raise_for_status()


def by_urllib(url, method="POST", timeout=30):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(url, method=method), timeout=timeout).close()


RAISE_FOR_STATUS = [by_requests, by_aiohttp, by_httpx, by_urllib]
every_client = pytest.mark.parametrize("ask", [*RAISE_FOR_STATUS, by_urllib3])


@every_client
def test_only_a_request_that_never_left_is_retried(ask, far):
    def send(call):
        if "permit" in call.key:
            call.permit()
        for url in scripts[call.key]:
            ask(url, timeout=0.05 if "held" in url else 30)

    far.location = f"{far.nowhere}/"
    scripts = {
        "refused": [far.nowhere],
        "refused for TLS": [far.nowhere.replace("http", "https")],
        "slow": [f"{far.url}/held"],
        "dropped": [f"{far.url}/drop"],
        "garbled": [f"{far.url}/garbage"],
        "second": [f"{far.url}/200", far.nowhere],
        "second under one permit": [f"{far.url}/200", far.nowhere],
        "redirected": [f"{far.url}/303"],
    }
    if ask is not by_urllib:  # Its error does not name the host.
        scripts["refused after its permit"] = [far.nowhere]
    operation = declared(send, far.url)
    kinds = {key: step(operation, key)[0].kind for key in scripts}
    assert kinds == {key: "retry" if key.startswith("refused") else "unknown" for key in scripts}


def test_a_server_error_is_recorded_though_the_stage_then_fails_on_its_body(far):
    def send(call):
        by_urllib3(f"{far.url}/500")
        raise KeyError("id")

    outcome, _ = step(declared(send, errors_stay_open=True))
    assert (outcome.kind, outcome.status) == ("unknown", 500)


@pytest.mark.parametrize("ask", RAISE_FOR_STATUS)
def test_a_status_means_what_it_does_for_call_http(ask, far):
    operation = declared(
        lambda call: [ask(f"{far.url}/{path}") for path in call.key.split()], trip_after=None
    )
    found = {key: step(operation, key) for key in ("422", "401", "409", "500", "200 422", "429")}
    kinds = [type(outcome) for outcome, _ in found.values()]
    assert kinds == [Rejected, KeyRefused, Unknown, Unknown, Unknown, Retry]
    assert (found["429"][1].hold, found["500"][0].status, found["422"][0].request_id) == (7, 500, "req_1")


@pytest.mark.parametrize(
    "ask", [by_urllib3, by_aiohttp, lambda url, method: by_requests(url, method, retries=1)]
)
def test_a_librarys_own_retry_that_is_refused_proves_nothing_of_its_first_try(ask, far):
    outcome, _ = step(declared(lambda call: ask(f"{far.url}/die", "PUT")))
    assert (outcome.kind, far.paths()) == ("unknown", ["/die"])
    assert "An earlier request of this attempt was sent" in outcome.reason


def test_an_earlier_read_puts_nothing_in_doubt(far):
    operation = declared(lambda call: (by_requests(far.url, "GET"), by_requests(far.nowhere)))
    assert step(operation)[0].kind == "retry"


def test_writes_of_two_clients_are_weighed_together(far):
    ways = {
        "ours first": lambda call: (call.http.post("/200"), by_requests(far.nowhere)),
        "ours last": lambda call: (by_requests(far.url), call.http.post(far.nowhere)),
        "two permits": lambda call: (call.permit(), call.permit(), by_requests(far.nowhere)),
    }
    operation = declared(lambda call: ways[call.key](call), far.url)
    assert {step(operation, key)[0].kind for key in ways} == {"unknown"}


def test_a_post_to_another_host_does_not_spoil_what_call_http_proves(far):
    def send(call):
        by_requests(far.url.replace("127.0.0.1", "localhost"))
        call.http.post("/429")

    assert step(declared(send, far.url))[0].kind == "retry"


def test_a_write_in_a_thread_of_the_stages_own_is_not_overlooked(far):
    def send(call):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(by_requests, f"{far.url}/303").result()

    assert (step(declared(send))[0].kind, far.paths()) == ("unknown", ["/303"])


def test_a_side_calls_error_does_not_speak_for_a_permit(far):
    operation = declared(lambda call: (call.permit(), by_requests(far.nowhere)), "http://localhost")
    assert step(operation)[0].kind == "unknown"


def test_an_error_raised_while_handling_a_refusal_proves_nothing(far):
    def send(call):
        try:
            by_requests(far.nowhere)
        except requests.ConnectionError as error:
            raise RuntimeError from error

    assert step(declared(send))[0].kind == "unknown"


def swallowing(far, script, method="POST"):
    for path in script.split():
        with suppress(requests.RequestException):
            by_requests(far.nowhere if path == "refused" else f"{far.url}/{path}", method)


@pytest.mark.parametrize(
    ("said", "believed", "doubted"),
    [
        (Retry(), ["refused", "429", "200"], ["drop", "500", "201", "303", "200 429"]),
        (Rejected("No."), ["422", "200"], ["drop", "500", "200 422", "200 200"]),
        (Done(), ["200", "422", "500 200"], ["drop", "500", "429", "refused"]),
    ],
    ids=["retry", "rejected", "done"],
)
def test_a_returned_outcome_is_weighed_against_the_writes_of_other_clients(said, believed, doubted, far):
    operation = declared(lambda call: swallowing(far, call.key) or said, trip_after=None)
    kinds = {key: step(operation, key)[0].kind for key in believed + doubted}
    assert kinds == dict.fromkeys(believed, said.kind) | dict.fromkeys(doubted, "unknown")


def test_a_lookup_whose_client_failed_proves_nothing_absent(far, clock):
    def find(call):
        swallowing(far, call.key, "GET")
        return Absent()

    def looked(key):
        record = run_to_rest(operation.start(key), within=5)
        return stage_of(record).evidence.filter(source="lookup").earliest("id").kind

    operation = declared(lambda call: Unknown("Lost."), find=find, trip_after=None, lookup_after=[1])
    absent, failed = ["200", "404", "400", "401 200"], ["500", "drop", "refused", "403", "500 200"]
    kinds = {key: looked(key) for key in absent + failed}
    assert kinds == dict.fromkeys(absent, "absent") | dict.fromkeys(failed, "unknown")


def test_no_redo_is_safe_once_another_clients_write_has_succeeded(far):
    def send(call):
        swallowing(far, call.key)
        raise KeyError("id")

    operation = declared(send, far.url, trip_after=None)
    found = [step(operation, key)[1] for key in ("drop", "200", "500 drop")]
    assert [(each.sighted, each.several_writes) for each in found] == [(0, 0), (1, 0), (0, 1)]


def test_without_a_base_url_any_host_may_be_the_providers(far):
    operation = declared(lambda call: (by_requests(far.url), call.http.post(far.nowhere)))
    assert step(operation)[0].kind == "unknown"


@pytest.mark.parametrize("ask", [by_requests, by_aiohttp])
def test_a_broken_connection_is_no_bug(ask, far):
    assert not step(declared(lambda call: ask(f"{far.url}/drop")))[1].is_bug


def as_an_sdk(ask, *urls):
    try:
        for url in urls:
            ask(url)
    except Exception as error:
        raise Busy from error


@pytest.mark.parametrize("ask", [by_requests, by_aiohttp])
@pytest.mark.parametrize("status", [200, 500])
def test_a_declared_failure_to_connect_is_not_a_reading_of_the_reply_before_it(ask, status, far):
    def send(call):
        call.permit()
        swallowing(far, str(status))
        as_an_sdk(ask, far.nowhere.replace("http", "https"))  # These connect before a request is seen.

    assert step(declared(send, errors={Busy: Retry}))[0].kind == "unknown"


@pytest.mark.parametrize(("status", "kind"), [("200", "retry"), ("201", "unknown")])
def test_a_declared_retry_may_be_the_reading_of_a_200_but_not_of_a_201(status, kind, far):
    def send(call):
        call.permit()
        swallowing(far, status)
        raise Busy

    assert step(declared(send, errors={Busy: Retry}))[0].kind == kind


@pytest.mark.parametrize("client", ["call.http", "an SDK"])
def test_one_class_for_every_status_does_not_make_a_refusal_of_a_500(client, far):
    def send(call):
        as_an_sdk(call.http.post if client == "call.http" else by_requests, f"{far.url}/{call.key}")

    operation = declared(send, errors={Busy: Rejected, httpx.HTTPStatusError: Rejected})
    assert [step(operation, key)[0].kind for key in ("409", "500")] == ["rejected", "unknown"]


def test_retries_that_run_out_are_no_bug(far):
    retries = urllib3.Retry(1, status_forcelist=[500], allowed_methods=None)
    outcome, result = step(declared(lambda call: by_requests(f"{far.url}/500", retries=retries)))
    assert (outcome.kind, result.is_bug) == ("unknown", False)


def test_a_declaration_does_not_cover_a_write_in_a_thread_of_the_stages_own(far):
    def send(call):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(as_an_sdk, by_requests, f"{far.url}/drop").result()

    assert step(declared(send, errors={Busy: Retry}))[0].kind == "unknown"


def test_a_write_in_the_loops_executor_is_the_stages(far):
    async def send(call):
        await asyncio.get_running_loop().run_in_executor(None, swallowing, far, "drop")
        return Retry()

    assert step(declared(send))[0].kind == "unknown"


def test_a_write_of_a_task_that_outlives_a_failed_gather_counts(far):
    async def send(call):
        async def write():
            await failed.wait()
            await asyncio.to_thread(by_requests, far.url)

        failed = asyncio.Event()
        try:
            await asyncio.gather(write(), call.http.get(far.nowhere))
        finally:
            failed.set()

    assert (step(declared(send))[0].kind, far.paths()) == ("unknown", ["/"])


def test_a_task_that_is_still_running_at_the_deadline_leaves_a_retry_in_doubt(far):
    async def send(call):
        left.append(asyncio.create_task(asyncio.Event().wait()))
        claimed.deadline -= call.time_left
        return Retry()

    left, claimed = [], claims.claim_stage(stage_of(declared(send).start("k")).id)
    assert perform(claimed).outcomes[0][1].kind == "unknown"
    left[0].get_loop().call_soon_threadsafe(left[0].cancel)


@pytest.mark.parametrize(("script", "kind"), [("drop", Unknown), ("402", Rejected), ("", Retry)])
def test_the_async_client_of_the_stripe_sdk_is_seen(script, kind, far):
    async def send(call):
        await call.permit()
        await sdk.v1.payment_intents.create_async({"amount": 500, "currency": "eur"})

    far.script, addresses = [script], {"api": far.url if script else far.nowhere}
    sdk = stripe.StripeClient("sk_test_example", base_addresses=addresses, max_network_retries=0)
    errors = {stripe.APIConnectionError: Retry, stripe.CardError: Rejected}
    assert type(step(declared(send, errors=errors))[0]) is kind


@pytest.fixture
def sale(far):
    """The manual's example, with the real SDK."""

    def make(url=far.url, retries=0):
        local = f"base_addresses={{'api': {url!r}}}, max_network_retries={retries}"
        exec(examples("clients.md")[0].replace("max_network_retries=0", local), names := {})
        return names["sale"]

    return make


@pytest.mark.parametrize("retries", [0, 2])
def test_a_card_that_the_stripe_sdk_reports_declined_is_sent_once_and_refused(retries, sale, far):
    far.script = ["402"] * 5
    stage = stage_of(run_to_rest(sale(retries=retries).start("k", {"amount": 500, "currency": "eur"})))
    assert (stage.state, stage.concern) == ("failed", "rejected")
    assert far.heard == [("POST", "/v1/payment_intents", stage.reference)]
    assert "CardError" in stage.last_error


@pytest.mark.parametrize(("script", "kind"), [("401", KeyRefused), ("drop", Unknown), ("500", Unknown)])
def test_a_declaration_does_not_override_what_was_seen(script, kind, sale, far):
    far.script = [script]
    assert type(step(sale())[0]) is kind


def test_a_declared_retry_is_believed_where_nothing_left_and_obeys_retry_after(sale, far):
    far.script = ["429", "die"]
    operation = sale()
    assert step(operation, "throttled")[1].hold == 7
    assert [step(operation, key)[0].kind for key in ("last", "refused")] == ["unknown", "retry"]


def test_a_refusal_after_the_sdks_own_retry_is_in_doubt(sale, far, monkeypatch):
    monkeypatch.setattr(stripe.HTTPClient, "_sleep_time_seconds", lambda *_: 0)
    far.script = ["drop", "402"]
    assert (step(sale(retries=1))[0].kind, len(far.heard)) == ("unknown", 2)


class Problem(Exception):
    pass


class Busy(Problem):
    pass


class VeryBusy(Busy):
    pass


def test_the_nearest_declared_class_decides_and_a_write_that_worked_still_counts(far):
    def send(call):
        if call.key == "late":
            by_requests(far.url)
        raise {"busy": VeryBusy, "bug": KeyError}.get(call.key, Problem)

    operation = declared(send, errors={Problem: Rejected("No."), Busy: Retry(after=60)})
    busy, refused, bug, late = (step(operation, key)[0] for key in ("busy", "refused", "bug", "late"))
    assert (busy.after, refused, bug.kind, late.kind) == (60, Rejected("No."), "unknown", "unknown")


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ([Problem], "errors is a dict"),
        ({"Problem": Rejected}, "a class of exception, not 'Problem'"),
        ({Rejected: Problem}, "a class of exception"),
        ({KeyboardInterrupt: Retry}, "a class of exception"),
        ({Problem: "rejected"}, "gives 'rejected' for Problem"),
        ({Problem: Done}, "Give Rejected, Retry"),
        ({(Problem, Exception): Retry}, "Exception can follow an effect"),
        ({TimeoutError: Rejected}, "TimeoutError can follow an effect"),
    ],
)
def test_a_bad_declaration_is_refused_by_name(errors, message):
    with pytest.raises(DefinitionError, match=f"Provider 'cards': .*{message}"):
        Provider("cards", dedupes_for=None, errors=errors)
