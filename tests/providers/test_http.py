"""`call.http` on the wire, against servers that say exactly the bytes given."""

import gzip
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time
import zlib
from contextlib import nullcontext, suppress

import httpx
import pytest

from reconcile import LimitExceeded, Provider
from reconcile.outcomes import KeyRefused
from reconcile.providers.http import async_client, client
from reconcile.providers.http.exchanges import Record
from reconcile.worker import event_loop

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture
def serve():
    """Each connection gets the next list of replies, one for each request, and is then closed."""
    listeners = []

    def start(*connections, tls=None, until=b"\r\n\r\n"):
        listener, heard, closed = socket.create_server(("127.0.0.1", 0)), [], threading.Semaphore(0)
        listeners.append(listener)

        def run():
            for replies in connections:
                with suppress(OSError), listener.accept()[0] as plain:
                    client = tls.wrap_socket(plain, server_side=True) if tls else plain
                    for reply in replies:
                        request = b""
                        while not request.endswith(until) and (more := client.recv(65536)):
                            request += more
                        heard.append(request)
                        client.sendall(reply)
                closed.release()

        threading.Thread(target=run, daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}", heard, closed

    yield start
    for listener in listeners:
        listener.close()


class Caller:
    """An attempt with no limit but its deadline."""

    idempotency_key, kind = "", "plain"

    def __init__(self, provider=None, seconds=30, **options):
        name = f"far{os.urandom(4).hex()}"
        self.provider = provider or Provider(
            name, dedupes_for=None, **{"max_response_bytes": 1000, **options}
        )
        self.account = self.provider.default_account
        self.record, self.ends = Record(), time.monotonic() + seconds
        self.client = client.Client(self)

    def time_left(self):
        return self.ends - time.monotonic()

    def turn(self, exchange):
        self.record.add(exchange)
        return nullcontext()

    def ask(self, address, method="GET", scheme="http", **options):
        url = f"{scheme}://{address}/"
        if self.kind == "plain":
            return self.client.request(method, url, **options)
        return event_loop.wait_for(async_client.AsyncClient(self).request(method, url, **options))

    async_turn = turn

    @property
    def uses_aiohttp(self):
        return self.kind == "aiohttp"

    def expect(self, work):
        return work

    @property
    def last(self):
        return self.record.exchanges[-1]


@pytest.fixture(params=["plain", "async", "aiohttp"], autouse=True)
def kind(request, monkeypatch):
    monkeypatch.setattr(Caller, "kind", request.param)


with_httpcore = pytest.mark.parametrize("kind", ["plain", "async"], indirect=True)
only_plain = pytest.mark.parametrize("kind", ["plain"], indirect=True)


def packed(coding, body):
    return b"HTTP/1.1 200 OK\r\nContent-Encoding: %s\r\n\r\n%s" % (coding, body)


def raw_deflate(body):
    return zlib.compress(body, wbits=-zlib.MAX_WBITS)


@pytest.mark.parametrize(
    ("method", "reply", "status", "body"),
    [
        (
            "GET",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\nX: y\r\n\r\n",
            200,
            b"ok",
        ),
        ("GET", b"HTTP/1.0 200 OK\r\n\r\nok", 200, b"ok"),
        ("GET", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + OK, 200, b"ok"),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
        ("GET", b"HTTP/1.1 200\r\ncontent-length: 2\r\n\r\nok", 200, b"ok"),
        ("GET", b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok", 200, b"ok"),
        ("GET", b"HTTP/1.1 200 OK\r\nX: a\r\n  folded\r\nContent-Length: 2\r\n\r\nok", 200, b"ok"),
        ("GET", packed(b"gzip", gzip.compress(b"o", mtime=0) + gzip.compress(b"k", mtime=0)), 200, b"ok"),
        ("GET", packed(b"deflate", zlib.compress(b"ok")), 200, b"ok"),
        ("GET", packed(b"deflate", raw_deflate(b"ok")), 200, b"ok"),
        ("GET", packed(b"deflate, GZIP", gzip.compress(zlib.compress(b"ok"), mtime=0)), 200, b"ok"),
        ("GET", packed(b"utf-8", b"ok"), 200, b"ok"),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", 200, b""),
    ],
)
def test_every_framing_of_a_reply_is_read(method, reply, status, body, serve):
    answer = Caller().ask(serve([reply])[0], method)
    assert (answer.status_code, answer.content) == (status, body)


@with_httpcore
def test_a_length_that_is_given_twice_is_read(serve):
    assert Caller().ask(serve([OK.replace(b"OK\r\n", b"OK\r\nContent-Length: 2\r\n")])[0]).text == "ok"


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        OK[:-1],
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\n" + b"X: y\r\n" * 40_000,
        b"220 mail.example ESMTP\r\n",
    ],
    ids=["nothing", "cut short", "no last chunk", "two lengths", "endless headers", "not HTTP"],
)
def test_a_broken_reply_is_an_error_after_the_request_left(reply, serve):
    caller = Caller()
    with pytest.raises(httpx.RemoteProtocolError):
        caller.ask(serve([reply])[0], "POST")
    assert caller.last.may_have_effect


@pytest.mark.parametrize(
    ("coding", "pack"), [(b"gzip", gzip.compress), (b"deflate", zlib.compress), (b"deflate", raw_deflate)]
)
def test_a_packed_reply_that_is_cut_short_or_over_the_cap_raises(coding, pack, serve):
    whole, caller = pack(os.urandom(300).hex().encode()), Caller()
    for body, error in (
        (whole[:100], httpx.DecodingError),
        (whole[:-1], httpx.DecodingError),
        (pack(b" " * 100_000), LimitExceeded),
    ):
        with pytest.raises(error):
            caller.ask(serve([packed(coding, body)])[0])
        assert caller.last.went_wrong


@only_plain
def test_the_bytes_of_a_packed_reply_can_be_read_as_they_were_sent(serve):
    part = gzip.compress(b"stored packed")[:15]
    with Caller().client.stream("GET", f"http://{serve([packed(b'gzip', part)])[0]}") as reply:
        assert b"".join(reply.iter_raw()) == part


@pytest.mark.parametrize(
    ("reply", "partial"),
    [
        (OK, False),
        (b"HTTP/1.0 200 OK\r\n\r\n[]", False),
        (packed(b"gzip", gzip.compress(b"a,b", mtime=0)), False),
        (b"HTTP/1.0 200 OK\r\n\r\na,b\n", True),
        (packed(b"gzip", b""), True),
        (OK.replace(b"200", b"206"), True),
    ],
)
def test_a_reply_is_known_to_be_whole_only_if_it_shows_its_end(reply, partial, serve):
    caller = Caller()
    caller.ask(serve([reply])[0])
    assert caller.last.may_be_partial == partial


def test_attempts_share_a_connection_until_the_server_closes_it(serve):
    address, heard, closed = serve([OK, OK], [OK])
    provider = Caller().provider
    for _ in range(2):
        with (caller := Caller(provider)).client:
            caller.ask(address)
    assert closed.acquire(timeout=30)
    assert (Caller(provider).ask(address).text, len(heard), heard.count(b"")) == ("ok", 3, 0)


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_a_request_on_a_connection_that_closes_is_not_repeated(method, serve):
    (address, heard, _), caller = serve([OK, b""], [OK]), Caller()
    caller.ask(address)
    with pytest.raises(httpx.RemoteProtocolError):
        caller.ask(address, method, content=b"")
    assert (caller.last.may_have_effect, len(heard)) == (True, 2)


def test_a_refused_connection_or_a_passed_deadline_sends_nothing(serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for seconds, address in ((30, f"127.0.0.1:{closed.getsockname()[1]}"), (0, serve([OK])[0])):
            caller = Caller(seconds=seconds)
            with pytest.raises(httpx.ConnectError if seconds else httpx.ConnectTimeout):
                caller.ask(address, "POST")
            assert not caller.last.left


def test_a_request_arrives_as_it_was_made_and_no_cookie_is_kept(serve):
    address, heard, _ = serve([OK.replace(b"OK\r\n", b"OK\r\nSet-Cookie: a=b\r\n"), OK], until=b"{}")
    provider = Caller().provider
    for _ in range(2):
        Caller(provider).ask(f"me:word@{address}", "POST", params={"q": "a b/é"}, json={})
    first, *headers = heard[1].lower().split(b"\r\n")
    assert first == b"post /?q=a+b%2f%c3%a9 http/1.1"
    assert {b"authorization: basic bwu6d29yza==", b"content-length: 2", b"accept-encoding: identity"} < {
        *headers
    }
    assert heard[0] == heard[1]


def test_a_reply_that_comes_to_an_idle_connection_answers_no_request():
    def answer():
        with listener.accept()[0] as first:
            first.recv(65536)
            first.sendall(OK)
            was_read.wait(30)
            first.sendall(b"HTTP/1.1 400 Stray\r\nContent-Length: 0\r\n\r\n")
            was_sent.set()
            with suppress(OSError), listener.accept()[0] as second:
                second.recv(65536)
                second.sendall(OK)

    was_read, was_sent, caller = threading.Event(), threading.Event(), Caller()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        caller.ask(address := f"127.0.0.1:{listener.getsockname()[1]}")
        was_read.set()
        assert was_sent.wait(30)
        with suppress(httpx.TransportError):
            caller.ask(address, "POST")
    assert caller.last.status != 400


@with_httpcore
def test_a_stray_reply_is_not_taken_for_the_answer_to_the_next_request(serve):
    address, _, _ = serve([OK + b"HTTP/1.1 400 Stray\r\nContent-Length: 0\r\n\r\n", OK])
    caller = Caller()
    caller.ask(address)
    with pytest.raises(httpx.RemoteProtocolError):
        caller.ask(address, "POST")
    assert caller.last.may_have_effect


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"X-Name": "a\r\nX-Admin: yes"}},
        {"headers": {"X Name": "a"}},
        {"method": "GET / HTTP/1.1\r\n"},
    ],
)
def test_text_cannot_break_out_of_its_place_in_a_request(options, serve):
    caller = Caller()
    with pytest.raises(httpx.LocalProtocolError):
        caller.ask(serve([OK])[0], **options)
    assert not caller.last.left


def streamed(parts):
    async def one_by_one():
        for part in parts:
            yield part

    return iter(parts) if Caller.kind == "plain" else one_by_one()


def test_a_streamed_body_arrives_whole(serve):
    address, heard, _ = serve([OK], until=b"\r\n0\r\n\r\n")
    Caller().ask(address, "PUT", content=streamed([b"a" * 70_000, b"", b"b"]))
    assert heard[0].partition(b"\r\n\r\n")[2] == b"11170\r\n%s\r\n1\r\nb\r\n0\r\n\r\n" % (b"a" * 70_000)


@pytest.mark.parametrize("whose", ["ours", "the host's"])
def test_the_deadline_ends_a_request_that_is_never_read(whose):
    given = {
        "transport": httpx.HTTPTransport(verify=False),
        "async_transport": httpx.AsyncHTTPTransport(verify=False),
    }
    caller = Caller(seconds=1, read_timeout=600, **({} if whose == "ours" else given))
    with socket.create_server(("127.0.0.1", 0)) as deaf, pytest.raises(httpx.TimeoutException):
        caller.ask(f"127.0.0.1:{deaf.getsockname()[1]}", "PUT", content=bytes(20_000_000))
    assert caller.last.may_have_effect


@pytest.mark.parametrize(("cap", "error"), [(1000, LimitExceeded), (10**12, httpx.ReadTimeout)])
def test_the_cap_and_the_deadline_end_an_endless_reply_from_the_hosts_transport(cap, error):
    endless = httpx.MockTransport(
        lambda request: httpx.Response(200, content=streamed(iter(lambda: b"x", None)))
    )
    with pytest.raises(error):
        Caller(seconds=0.5, transport=endless, max_response_bytes=cap).ask("127.0.0.1:1")


@only_plain
def test_a_transport_that_tries_again_cannot_hide_that_its_first_try_left(serve):
    class Again(httpx.HTTPTransport):
        def handle_request(self, request):
            with suppress(httpx.TransportError):
                return super().handle_request(request)
            raise httpx.ConnectError("The second try was refused.")

    caller = Caller(transport=Again(verify=False))
    with pytest.raises(httpx.ConnectError):
        caller.ask(serve([b""])[0], "POST")
    assert caller.last.may_have_effect


@pytest.fixture
def certificate(tmp_path):
    openssl = shutil.which("openssl") or pytest.skip("needs openssl")
    pem = tmp_path / "server.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(pem)
    return pem, server


def test_tls_is_verified_and_a_bad_certificate_sends_nothing(serve, certificate):
    pem, server = certificate
    address, heard, _ = serve([OK], [OK, OK], tls=server)
    for verify, error in ((True, httpx.ConnectError), (pem.with_name("missing.pem"), FileNotFoundError)):
        stranger = Caller(verify=verify)
        with pytest.raises(error):
            stranger.ask(address, scheme="https")
        assert not stranger.last.left
    trusting = Caller(verify=pem)
    assert [trusting.ask(address, scheme="https").text for _ in range(2)] == ["ok"] * 2
    assert len(heard) == 2


def test_a_tunnel_that_is_refused_or_breaks_sends_nothing(serve):
    address, heard, _ = serve([b"HTTP/1.1 407 No\r\n\r\n"], [b""], [b"HTTP/1.1 200 Open\r\n\r\n"])
    caller = Caller(proxy=f"http://user:word@{address}")
    for error in (httpx.ProxyError, httpx.RemoteProtocolError, httpx.ConnectError):
        with pytest.raises(error):
            caller.ask("127.0.0.1:1", "POST", scheme="https")
        assert (caller.last.left, isinstance(caller.last.failure, KeyRefused)) == (
            False,
            error is httpx.ProxyError,
        )
    assert heard[1].startswith(b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n") and b"Basic dXNlcjp3b3Jk" in heard[1]


def test_a_request_passes_through_a_tunnel_without_the_proxys_password(certificate):
    pem, server = certificate
    heard = []

    def tunnel():
        with proxy.accept()[0] as plain:
            plain.recv(65536)
            plain.sendall(b"HTTP/1.1 200 Open\r\n\r\n")
            with server.wrap_socket(plain, server_side=True) as client:
                heard.append(client.recv(65536))
                client.sendall(OK)

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=tunnel, daemon=True).start()
        caller = Caller(proxy=f"http://user:word@127.0.0.1:{proxy.getsockname()[1]}", verify=pem)
        assert caller.ask("127.0.0.1:1", "POST", scheme="https").text == "ok"
    assert caller.last.left and heard[0].startswith(b"POST / ") and b"Basic" not in heard[0]


@pytest.mark.parametrize(
    ("trust_env", "exempt", "by_proxy"), [(True, "", True), (True, "127.0.0.1", False), (False, "", False)]
)
def test_a_proxy_in_the_environment_is_used_only_if_asked_for(
    trust_env, exempt, by_proxy, serve, monkeypatch
):
    (proxy, proxied, _), (address, direct, _) = serve([OK]), serve([OK])
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", exempt)
    Caller(trust_env=trust_env).ask(address)
    assert (len(proxied), len(direct)) == (by_proxy, not by_proxy)
