import base64
import http.server
import queue
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from standardwebhooks import Webhook

from reconcile.testing.sandbox import Account, Sandbox, SandboxError
from tests.manual import examples

ROOT = Path(__file__).parents[2]
SECRET = "whsec_" + base64.b64encode(b"a secret for tests alone").decode()
WEB = httpx.Client(timeout=60, verify=False, trust_env=False)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as sandbox:
        yield sandbox


@pytest.fixture
def account(server):
    account = server.account("mailer")
    account.reset()
    return account


def send(account, ref="r", key=None, timeout=60, **fields):
    headers = {"Idempotency-Key": key} if key else {}
    return WEB.post(f"{account.url}/messages", json={"ref": ref, **fields}, headers=headers, timeout=timeout)


def find(account, ref="r"):
    return WEB.get(f"{account.url}/messages", params={"ref": ref})


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def raw_send(ref):
    body = b'{"ref": "%s"}' % ref.encode()
    return b"POST /mailer/messages HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def test_a_send_makes_one_effect_that_its_reference_finds(account):
    reply = send(account, "a&b é", amount=5, currency="EUR", to="x@example.com")
    shown = reply.json()
    assert (reply.status_code, shown["ref"], shown["delivered"], shown["amount"]) == (201, "a&b é", True, 5)
    assert find(account, "a&b é").json() == {"messages": [shown]}
    assert WEB.get(f"{account.url}/messages/{shown['id']}").json() == shown
    assert WEB.get(f"{account.url}/refunds", params={"ref": "a&b é"}).json() == {"refunds": []}
    assert [(e["kind"], e["body"]["to"]) for e in account.effects()] == [("messages", "x@example.com")]
    assert account.requests()[0]["id"] == reply.headers["Request-Id"]


def test_accounts_share_nothing(server, account):
    other = Sandbox.at(server.url).account("other")
    other.script("fail")
    assert send(account).status_code == 201
    assert other.effects() == []
    assert len(Account(account.url).effects()) == 1


def test_without_deduplication_a_repeated_key_is_a_duplicate(account):
    assert send(account, key="k").json()["id"] != send(account, key="k").json()["id"]
    assert account.counts().items() >= {"effects": 2, "refs": 1, "duplicates": 1}.items()


def test_a_key_replays_inside_its_window_and_is_forgotten_after(account):
    account.configure(dedupes_for=timedelta(hours=1))
    first = send(account, key="k", a=1, b=2).json()
    assert send(account, key="k", b=2, a=1).json() == first
    assert send(account, key="k", a=3).status_code == 400
    assert len(account.effects()) == 1
    account.configure(dedupes_for=1e-6)
    assert send(account, key="k", a=1, b=2).json() != first


@pytest.mark.parametrize("commit", [True, False])
def test_a_key_is_in_conflict_while_its_first_request_hangs(account, commit):
    account.configure(dedupes_for=3600)
    account.script("hang", commit=commit)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(send, account, key="k")
        account.wait_held()
        during = send(account, key="k").status_code, len(account.effects())
        account.release()
    assert during == (409, int(commit))
    assert first.result().json() == send(account, key="k").json()
    assert len(account.effects()) == 1


@pytest.mark.parametrize(("fault", "effects"), [("hang", 0), ("slow_before", 1)])
def test_when_the_client_leaves_only_slow_before_still_commits(server, account, fault, effects):
    account.script(fault, **({"commit": False} if fault == "hang" else {"seconds": 0.2}))
    with connect(server) as client:
        client.sendall(raw_send("r"))
        until(account.requests)
    until(lambda: account.requests()[0]["ended"])
    assert len(account.effects()) == effects


def test_a_request_from_before_a_reset_leaves_no_trace(server, account):
    account.script("hang", commit=False)
    with connect(server) as client:
        client.sendall(raw_send("r"))
        account.wait_held()
        account.reset()
        assert client.recv(100) == b""
    assert account.effects() == account.requests() == []


def test_lookups_can_lag_or_be_missing(account):
    account.configure(lookup_lag=3600)
    send(account)
    assert find(account).json() == {"messages": []}
    account.amend(account.effects()[0]["id"], at=time.time() - 3601)
    assert len(find(account).json()["messages"]) == 1
    account.configure(lookup=False)
    assert find(account).status_code == 405


def test_delivery_follows_the_clock_or_an_instruction(account):
    account.configure(deliver_after=None)
    never = send(account, "never").json()
    account.configure(deliver_after=0.1)
    send(account, "soon")
    until(lambda: find(account, "soon").json()["messages"][0]["delivered"])
    assert account.effects("never")[0]["status"] == "accepted"
    account.set_status(never["id"], "failed")
    assert find(account, "never").json()["messages"][0]["status"] == "failed"


@pytest.mark.parametrize(
    ("fault", "status", "effects"),
    [
        ("drop_reply", None, 1),
        ("drop_request", None, 0),
        ("fail", 500, 0),
        ("fail_after_commit", 500, 1),
        ("cached_error", 500, 0),
        ("reject", 422, 0),
        ("rate_limit", 429, 0),
        ("redirect", 307, 0),
        ("garbage", 200, 1),
    ],
)
def test_a_fault_strikes_once_with_its_own_reply_and_effect(account, fault, status, effects):
    account.script(fault)
    try:
        reply = send(account)
    except httpx.RemoteProtocolError:
        reply = None
    assert (reply and reply.status_code) == status
    assert reply is None or '"id"' not in reply.text
    assert len(account.effects()) == effects
    send(account)
    assert [(r["fault"], r["status"]) for r in account.requests()] == [(fault, status), (None, 201)]


def test_a_cached_error_comes_back_under_its_key_alone(account):
    account.configure(dedupes_for=3600)
    account.script("cached_error", commit=True)
    assert [send(account, key=key).status_code for key in "aab"] == [500, 500, 201]
    assert len(account.effects()) == 2


def test_retry_after_is_any_text_or_none(account):
    account.script("rate_limit", status=503, retry_after="next week")
    account.script("rate_limit", retry_after=None)
    replies = [send(account), send(account)]
    assert [(r.status_code, r.headers.get("Retry-After")) for r in replies] == [
        (503, "next week"),
        (429, None),
    ]


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        ("slow", {"seconds": 0.1}),
        ("trickle", {"part": "headers", "interval": 0.002}),
        ("trickle", {"part": "body", "interval": 0.002}),
    ],
)
def test_a_slow_reply_arrives_whole(account, fault, options):
    account.script(fault, **options)
    reply = send(account)
    assert reply.json()["ref"] == "r"
    assert reply.elapsed.total_seconds() >= 0.1


def test_a_huge_reply_has_the_size_asked_for(account):
    account.script("huge", bytes=3_000_000)
    reply = send(account)
    assert (len(reply.content), reply.json()["ref"]) == (3_000_000, "r")


def test_faults_choose_their_requests(account):
    account.script("reject", times=None, match="zoë")
    account.script("fail", on="lookup", times=2)
    account.script("rate_limit", every=2)
    assert [send(account, ref).status_code for ref in ["a", "zoë", "b", "c"]] == [201, 422, 429, 201]
    assert send(account, to="zoë@example.com").status_code == 422
    assert [find(account).status_code for _ in range(3)] == [500, 500, 200]
    account.clear_script()
    assert send(account, "zoë").status_code == 201


def test_a_share_of_requests_repeats_with_its_seed(account):
    def run(seed):
        account.reset()
        account.script("fail", rate=0.5, seed=seed)
        return [send(account).status_code for _ in range(20)]

    assert run(1) == run(1) != run(2)


def test_hundreds_of_requests_are_held_at_once(server, account):
    account.script("hang", times=None)
    clients = [connect(server) for _ in range(300)]
    for number, client in enumerate(clients):
        client.sendall(raw_send(str(number)))
    account.wait_held(300)
    assert account.release() == account.counts()["peak_in_flight"] == 300
    for client in clients:
        with client:
            assert client.recv(12) == b"HTTP/1.1 201"


def test_the_statement_uses_each_currencys_own_digits(account):
    for ref, amount, currency in [
        ("a", 5, "eur"),
        ("b,", 1200, "JPY"),
        ("c", -1234, "KWD"),
        ("d", None, None),
    ]:
        account.plant("refunds", ref, id=ref[0].upper(), amount=amount, currency=currency, at=86400)
    account.amend("A", amount=7)
    assert WEB.get(f"{account.url}/statement.csv").text == account.statement()
    assert account.statement().splitlines() == [
        "reference,provider_ref,status,amount,currency,date",
        "a,A,delivered,0.07,EUR,1970-01-02T00:00:00Z",
        '"b,",B,delivered,1200,JPY,1970-01-02T00:00:00Z',
        "c,C,delivered,-1.234,KWD,1970-01-02T00:00:00Z",
        "d,D,delivered,,,1970-01-02T00:00:00Z",
    ]


def test_status_changes_are_announced_signed_and_can_be_replayed(account):
    received = queue.Queue()

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            event = Webhook(SECRET).verify(body, dict(self.headers))
            received.put((self.headers["webhook-id"], event["type"], event["data"]["ref"]))
            self.send_response_only(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        account.configure(webhook_url=f"http://127.0.0.1:{receiver.server_port}/in", webhook_secret=SECRET)
        sent = send(account).json()
        delivered = received.get(timeout=60)
        account.set_status(sent["id"], "failed")
        failed = received.get(timeout=60)
        assert account.replay_webhooks(failed[0], delivered[0]) == [204, 204]
        receiver.shutdown()
    assert (delivered[1:], failed[1:]) == (("message.delivered", "r"), ("message.failed", "r"))
    assert list(received.queue) == [failed, delivered]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda account: account.script("lose"), "no fault 'lose'"),
        (lambda account: account.script("slow", second=1), "no option 'second'"),
        (lambda account: account.script("slow", seconds="1"), "seconds must be a number"),
        (lambda account: account.script("fail", on="get"), "on must be"),
        (lambda account: account.script("fail", rate=5), "rate must be a number from 0 to 1"),
        (lambda account: account.configure(latency=-1), "latency must be"),
        (lambda account: account.configure(webhook_url="ftp://127.0.0.1/"), "http:// URL on loopback"),
        (lambda account: account.configure(webhook_url=account.url), "webhook_secret must be"),
        (lambda account: account.set_status("nothing", "failed"), "no effect 'nothing'"),
        (lambda account: account.plant("refunds", "r", amount=1.5), "minor units"),
        (lambda account: Sandbox.at(account.url).account("../up"), "account's name"),
        (lambda account: Account(account.url + "x").effects(), "no account 'mailerx'"),
    ],
)
def test_a_mistaken_instruction_is_refused_by_name(account, mistake, message):
    with pytest.raises(SandboxError, match=message):
        mistake(account)


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b'{"ref": 1}', b'{"ref": "r", "amount": "1"}'])
def test_a_bad_send_is_refused_with_no_effect(account, body):
    assert WEB.post(f"{account.url}/messages", content=body).status_code == 400
    assert account.effects() == []


def test_the_ledger_and_keys_survive_sigkill_and_a_torn_line(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        account = sandbox.account("mailer", dedupes_for=3600)
        first = send(account, key="k").json()
        account.script("hang")
        with connect(sandbox) as client:
            client.sendall(raw_send("unanswered"))
            account.wait_held()
            sandbox.kill()
        with (tmp_path / "mailer.jsonl").open("a") as ledger:
            ledger.write('{"effect": {"id"')
        assert send(sandbox.start().account("mailer", dedupes_for=3600), key="k").json() == first
        sandbox.kill()
        sandbox.start()
        assert [effect["ref"] for effect in account.effects()] == ["r", "unanswered"]


def test_a_second_sandbox_cannot_share_a_data_directory(server, capfd):
    with pytest.raises(SandboxError, match="did not start"):
        Sandbox(server.data_dir).start()
    assert "Another sandbox is using" in capfd.readouterr().err


def test_the_server_needs_no_django_and_exits_when_its_parent_dies(tmp_path):
    program = (
        "import os, sys, reconcile.testing.sandbox.__main__; from reconcile.testing.sandbox import Sandbox;"
        "print(Sandbox(sys.argv[1]).start().url, 'django' in sys.modules, flush=True); os._exit(0)"
    )
    # The server inherits stderr, so this returns only when the server has gone too.
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path], cwd=ROOT, capture_output=True, timeout=60
    )
    url, django = done.stdout.decode().split()
    assert (url.startswith("http://127.0.0.1:"), django) == (True, "False")


def test_the_manuals_examples_run():
    assert len(examples("sandbox.md")) == 2
    for example in examples("sandbox.md"):
        exec(example, {})


def test_counts_follow_plants_and_amendments(account):
    for kind, at in [("messages", 20), ("refunds", 10), ("refunds", 30)]:
        last = account.plant(kind, "r", at=at)
    account.amend(last["id"], at=5)
    expected = {"refs": 2, "duplicates": 1, "first": 5, "last": 20, "kinds": {"messages": 1, "refunds": 2}}
    assert account.counts().items() >= expected.items()
