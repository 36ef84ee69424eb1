"""Async stages, lookups and undos, one step at a time. They keep every guard of plain ones."""

import asyncio
import gzip
import threading
import time
from contextlib import suppress

import aiohttp
import httpx
import pytest
import respx
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from httpx_auth import OAuth2

from reconcile import Absent, Account, DefinitionError, Done, Operation, Provider, Rejected, Retry
from reconcile.core import tracing
from reconcile.db import clock
from reconcile.engine import claims, unended_sends
from reconcile.errors import Refused
from reconcile.providers.oauth import ClientCredentials
from reconcile.testing.clock import run_to_rest
from reconcile.worker import event_loop
from reconcile.worker.perform import perform
from tests.manual import examples
from tests.support import stage_of, wait_for
from tests.worker.far import SECRET, declared, step

pytestmark = pytest.mark.usefixtures("clock")


async def pay(call):
    return Done(provider_ref=(await call.http.post("/pay", json={})).json()["id"])


def until_cancelled(operation, key="k"):
    """The deadline is brought forward once the function has begun, so no slow machine can miss it."""
    claimed = claims.claim_stage(stage_of(operation.start(key)).id)
    claimed.on_begin = lambda step: setattr(step, "deadline", clock.ticks() + 0.01)
    return claimed


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        *((fault, {}) for fault in ("drop_reply", "drop_request", "fail_after_commit", "reject", "garbage")),
        *((fault, {}) for fault in ("rate_limit", "redirect")),
        ("reject", {"status": 401}),
        ("huge", {"bytes": 20_000}),
    ],
)
def test_a_fault_ends_as_it_does_for_a_plain_stage(fault, options, notice):
    endings = []
    for asynchronous in (False, True):
        operation, account = notice(
            name=f"is_{asynchronous}".lower(), asynchronous=asynchronous, deadline=60, max_response_bytes=9999
        )
        account.script(fault, **options)
        stage = stage_of(run_to_rest(operation.start("k"), within=60))
        heard = list(stage.evidence.order_by("id").values_list("kind", flat=True))
        endings.append((stage.state, stage.concern, heard, len(account.requests()), len(account.effects())))
    assert endings[0] == endings[1]
    assert endings[1][-1] <= 1


def test_a_refused_connection_is_retried_unless_a_write_came_first(far):
    async def send(call):
        await call.http.post("/200", effect=call.key == "write")
        await call.http.post(far.nowhere)

    operation = declared(send, far.url, dedupes_for=60)
    (retried, _), (doubted, result) = step(operation, "read"), step(operation, "write")
    assert (retried.kind, doubted.kind) == ("retry", "unknown")
    assert [heard.key for heard in far.heard] == [None, result.claimed.call.reference]


def test_the_deadline_ends_a_reply_that_trickles(notice):
    operation, account = notice("neither", asynchronous=True, deadline=0.5, attempts=20, read_timeout=600)
    account.script("trickle", part="headers", interval=0.2)
    stage = stage_of(run_to_rest(operation.start("k"), within=60))
    assert (stage.state, len(account.effects())) == ("unknown", 1)


@pytest.mark.parametrize("then", [None, Retry(), Rejected("No."), Done(provider_ref="t1"), TimeoutError()])
def test_nothing_is_believed_of_a_function_that_was_cancelled(then):
    async def send(call):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if then is None or isinstance(then, Exception):
                raise then or asyncio.CancelledError from None
            return then

    operation = declared(send)
    operation.stages["only"].provider.classify = lambda error: Retry()
    outcome = perform(until_cancelled(operation)).outcomes[0][1]
    assert (outcome.kind, outcome.provider_ref) == ("unknown", getattr(then, "provider_ref", None))
    assert "cancelled at its deadline" in outcome.reason


def test_a_function_that_swallows_its_cancel_can_send_no_more(far):
    async def send(call):
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return await pay(call)

    assert perform(until_cancelled(declared(send, far.url))).outcomes[0][1].kind == "unknown"
    assert far.heard == []


@pytest.mark.parametrize("way", ["to_thread", "sync_to_async", "shield"])
def test_a_cancelled_send_has_not_ended_while_what_it_started_can_still_send(way):
    was_cancelled, running = threading.Event(), []

    def late_request(call):
        event_loop.get().call_soon_threadsafe(call.line._awaiting.limit.reschedule, 0)  # Its deadline.
        was_cancelled.wait(60)
        time.sleep(0.05)  # In which the send would be taken for ended.
        running.append(unended_sends.calls.copy())

    async def in_a_task(call):
        call.line._awaiting.limit.reschedule(0)
        while not was_cancelled.is_set():
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.05)
        running.append(unended_sends.calls.copy())

    async def send(call):
        try:
            if way == "shield":
                await asyncio.shield(in_a_task(call))
            elif way == "to_thread":
                await asyncio.to_thread(late_request, call)
            else:
                await sync_to_async(late_request, thread_sensitive=False)(call)
        finally:
            was_cancelled.set()

    outcome, result = step(declared(send, deadline=600))
    ours = result.claimed.stage_id, 1
    assert (outcome.kind, [ours in calls for calls in running]) == ("unknown", [True])
    assert ours not in unended_sends.calls


def test_an_attempt_waits_for_a_write_of_another_task_and_does_not_count_its_reply(far):
    async def send(call):
        tasks.append(asyncio.create_task(call.http.post("/held")))
        while not far.heard:
            await asyncio.sleep(0.005)
        asyncio.get_running_loop().call_later(0.02, far.let_go.set)
        return Retry()

    tasks = []
    assert (step(declared(send, far.url))[0].kind, far.let_go.is_set()) == ("unknown", True)


@pytest.mark.parametrize("forgotten", ["post", "json", "permit"])
def test_a_missing_await_is_named_and_is_never_done(forgotten, far):
    async def send(call):
        made = call.permit() if forgotten == "permit" else call.http.post("/pay")
        return Done(provider_ref=made.json() if forgotten == "json" else None)

    outcome, _ = step(declared(send, far.url, effects_through_call=True))
    assert (outcome.kind, far.heard) == ("unknown" if forgotten == "permit" else "retry", [])
    assert "must be awaited" in outcome.reason


def test_requests_are_capped_and_a_kept_client_is_refused(far):
    async def send(call):
        kept.append(call.http)
        for _ in range(3):
            await kept[0].get("/200")

    kept = []
    operation = declared(send, far.url, max_requests=2)
    assert "may make 2 requests" in step(operation, "a")[0].reason
    assert "belongs to another attempt" in step(operation, "b")[0].reason
    assert len(far.heard) == 2


def test_each_request_waits_for_a_permit(far, clock):
    async def send(call):
        await asyncio.gather(*(call.http.get("/200") for _ in range(3)))
        return Done()

    began = clock.time()
    assert step(declared(send, far.url, rate="1/min", deadline=600))[0].kind == "done"
    assert clock.time() - began >= 120


def test_an_async_sdk_is_judged_by_its_permit_and_its_exception(far):
    async def send(call):
        await call.permit()
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.post(far.nowhere if call.key == "down" else f"{far.url}/{call.key}")

    operation = declared(send, far.url)
    assert [step(operation, key)[0].kind for key in ("down", "422", "303")] == [
        "retry",
        "rejected",
        "unknown",
    ]


def test_plain_code_in_a_thread_gets_the_plain_client(far):
    async def send(call):
        return Done(provider_ref=await asyncio.to_thread(lambda: call.http.post("/pay").json()["id"]))

    assert step(declared(send, far.url))[0].provider_ref == "made"


def test_a_token_is_fetched_off_the_loop_and_replaced_after_a_401(far):
    class Noting(ClientCredentials):
        def request_new_token(self):
            threads.append(threading.current_thread().name)
            return super().request_new_token()

    far.tokens, threads = set(), []
    with httpx.Client(verify=False, trust_env=False) as client:
        operation = declared(pay, far.url, auth=Noting(f"{far.url}/token", "shop", SECRET, client=client))
        assert step(operation, "a")[0].kind == "done"
        far.tokens = set()
        assert step(operation, "b")[0].kind == "done"
        far.token_status, far.tokens = 401, set()
        assert step(operation, "c")[1].key_refused
    OAuth2.token_cache.clear()
    assert len(threads) == 3 and "reconcile-loop" not in threads


def test_an_exit_in_a_task_ends_neither_the_loop_nor_the_worker(far):
    async def leave():
        raise SystemExit

    async def send(call):
        return await (asyncio.create_task(leave()) if call.key == "exit" else pay(call))

    operation = declared(send, far.url)
    assert [step(operation, key)[0].kind for key in ("exit", "next")] == ["unknown", "done"]


def test_the_error_of_a_forgotten_task_is_logged_without_its_text(far, caplog):
    async def fail(call):
        raise ValueError(call.key)

    async def send(call):
        await asyncio.wait([asyncio.create_task(fail(call))])
        return Done()

    step(declared(send), "PRIVATE")
    wait_for(lambda: "ValueError" in caplog.text)
    assert "task_failed" in caplog.text and "PRIVATE" not in caplog.text


def test_secrets_stay_out_and_the_span_is_the_stages_own(far, monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    async def send(call):
        spans.append(tracing.current())
        raise KeyError(call.http.headers["Authorization"])

    spans, tracer = [], TracerProvider().get_tracer("test")
    monkeypatch.setattr(trace, "get_tracer", lambda name: tracer)
    operation = declared(send, far.url, headers={"Authorization": "Bearer very-secret"})
    with tracer.start_as_current_span("request"):
        record, parent = operation.start("k"), tracing.current()
    log = perform(claims.claim_stage(stage_of(record).id)).log
    assert spans[0] != parent and spans[0].split("-")[1] == parent.split("-")[1]
    assert "KeyError" in log.traceback and "very-secret" not in log.traceback + log.message


@pytest.mark.parametrize("allowed", [False, True])
def test_a_tenants_account_is_used_and_its_address_must_be_public(allowed, far):
    def account(tenant):
        assert Group.objects.exists()
        return Account("theirs", base_url=far.url, headers={"Authorization": "Bearer their-secret"})

    far.tokens = {"Bearer their-secret"}
    outcome, _ = step(declared(pay, accounts=account, private_addresses=allowed))
    assert (outcome.kind, far.paths()) == (("done", ["/pay"]) if allowed else ("retry", []))
    assert allowed or "not a public one" in outcome.reason


def test_the_test_tools_refuse_a_live_key(far):
    with pytest.raises(Refused, match="live key"):
        run_to_rest(declared(pay, far.url, auth=("sk_live_abcdef", "")).start("k"))


def test_a_transport_is_never_gone_round(far):
    with pytest.raises(DefinitionError, match="async_transport too"):
        declared(pay, far.url, transport=httpx.HTTPTransport(verify=False))


def test_a_mock_transport_serves_async_stages_within_the_cap():
    def answer(request):
        body = gzip.compress(b'{"id": "mocked"}' + b" " * sizes.pop())
        return httpx.Response(200, stream=httpx.ByteStream(body), headers={"Content-Encoding": "gzip"})

    sizes = [5000, 0]
    operation = declared(
        pay, "http://127.0.0.1", transport=httpx.MockTransport(answer), max_response_bytes=999
    )
    assert step(operation, "small")[0].provider_ref == "mocked"
    assert "max_response_bytes" in step(operation, "large")[0].reason


def test_respx_and_pytest_httpx_answer_in_place_of_the_provider(far, request):
    operation = declared(pay, far.url)
    with respx.mock:
        respx.post(f"{far.url}/pay").side_effect = [httpx.Response(200, json={"id": "a"}), httpx.ConnectError]
        assert [step(operation, key)[0].kind for key in "ab"] == ["done", "retry"]
    request.getfixturevalue("httpx_mock").add_response(json={"id": "c"})
    assert (step(operation, "c")[0].provider_ref, far.heard) == ("c", [])


def test_the_orm_sees_the_tests_transaction_and_a_local_stage_rolls_back(far):
    order, provider = Operation("order"), Provider("far", far.url, dedupes_for=None)
    ours = Group.objects.filter(name__regex="^(first|try)")
    order.still_wanted(lambda call: ours.exists())

    @order.stage
    async def book(call):
        await Group.objects.acreate(name=f"try {call.attempt}")
        return Retry() if call.attempt == 1 else None

    @order.stage(provider=provider, after=book)
    async def tell(call):
        return Done(details={"groups": [group.name async for group in ours.order_by("name")]})

    Group.objects.create(name="first")
    record = run_to_rest(order.start("k"))
    assert (record.status, stage_of(record, "tell").result) == ("done", {"groups": ["first", "try 2"]})


def test_an_undo_and_its_lookup_may_be_async(far):
    operation = declared(pay, far.url)
    undo = operation.stages["only"].undo(pay)
    operation.stage(lambda call: Rejected("No stock."), name="pack", after="only")

    @undo.lookup
    async def find(call):
        await call.http.get("/find")
        return Done(provider_ref="refund") if far.paths().count("/pay") == 2 else Absent()

    far.script = ["200", "drop"]
    record = run_to_rest(operation.start("k"))
    operation.abandon("k")
    assert (run_to_rest(record).status, far.paths()) == ("undone", ["/pay", "/pay", "/find"])


def test_idle_connections_are_closed(notice):
    from reconcile.providers.http import async_network

    operation, _ = notice(asynchronous=True, deadline=60)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(async_network.network, "KEEP_ALIVE", 0.01)
        assert run_to_rest(operation.start("k")).status == "done"
        provider = operation.stages["notify"].provider
        wait_for(lambda: provider not in [key[1] for key in list(async_network._idle)])


def test_the_manuals_example_runs():
    exec(examples("async.md")[0], names := {})
    with respx.mock:
        respx.post("https://bank.example/transfers").side_effect = httpx.ReadTimeout
        respx.get("https://bank.example/transfers").respond(json=[{"id": "t1"}])
        stage = stage_of(run_to_rest(names["payout"].start("k")))
    assert (stage.state, stage.provider_ref) == ("done", "t1")
