"""The HTTP connection, against servers that say exactly the bytes given."""

import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import suppress

import httpx
import pytest

from reconcile.providers.connection import Connection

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


def connect(tls=None, proxy=None):
    return Connection(lambda: tls, proxy, 1000)


def ask(connection, address, method="GET", scheme="http", **options):
    return connection.exchange(httpx.Request(method, f"{scheme}://{address}/", **options), lambda: 30)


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
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", 200, b""),
    ],
)
def test_every_framing_of_a_reply_is_read(method, reply, status, body, serve):
    answer = ask(connect(), serve([reply])[0], method)
    assert (answer.status, answer.body) == (status, body)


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
    connection = connect()
    with pytest.raises(httpx.RemoteProtocolError):
        ask(connection, serve([reply])[0])
    assert connection.wrote


def test_a_connection_is_reused_unless_the_server_closed_it_or_said_too_much(serve):
    stray = b"HTTP/1.1 500 Stray\r\nContent-Length: 0\r\n\r\n"
    address, heard, closed = serve([OK, OK], [OK + stray, OK], [OK])
    connection = connect()
    statuses = [ask(connection, address).status for _ in range(2)]
    assert closed.acquire(timeout=30)
    statuses += [ask(connection, address).status for _ in range(2)]
    assert (statuses, heard.count(b"")) == ([200] * 4, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"X-Name": "a\r\nX-Admin: yes"}},
        {"headers": {"X Name": "a"}},
        {"method": "GET / HTTP/1.1\r\n"},
        {"headers": {"Content-Length": "1"}, "content": b"longer"},
    ],
)
def test_text_cannot_break_out_of_its_place_in_a_request(options, serve):
    connection = connect()
    with pytest.raises(httpx.LocalProtocolError):
        ask(connection, serve([OK])[0], **options)
    assert not connection.wrote


def test_a_streamed_body_arrives_whole(serve):
    address, heard, _ = serve([OK], until=b"\r\n0\r\n\r\n")
    ask(connect(), address, "PUT", content=iter([b"a" * 70_000, b"", b"b"]))
    assert heard[0].partition(b"\r\n\r\n")[2] == b"10000\r\n%s\r\n1170\r\n%s\r\n1\r\nb\r\n0\r\n\r\n" % (
        b"a" * 65_536,
        b"a" * 4464,
    )


def test_tls_is_verified_and_a_bad_certificate_sends_nothing(serve, tmp_path):
    openssl = shutil.which("openssl") or pytest.skip("needs openssl")
    pem = tmp_path / "server.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(pem)
    address, heard, _ = serve([OK], [OK, OK], tls=server)
    stranger = connect(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    with pytest.raises(httpx.ConnectError):
        ask(stranger, address, scheme="https")
    assert not stranger.wrote
    trusting = connect(ssl.create_default_context(cafile=pem))
    assert [ask(trusting, address, scheme="https").body for _ in range(2)] == [b"ok"] * 2
    assert len(heard) == 2


def test_a_proxy_is_asked_for_a_tunnel_and_its_refusal_sends_nothing(serve):
    address, heard, _ = serve([b"HTTP/1.1 407 No\r\n\r\n"], [b"HTTP/1.1 200 Open\r\n\r\n", OK])
    connection = connect(proxy=httpx.Proxy(f"http://user:word@{address}"))
    with pytest.raises(httpx.ProxyError):
        ask(connection, "127.0.0.1:1")
    assert not connection.wrote
    assert ask(connection, "127.0.0.1:1").body == b"ok"
    assert heard[1].startswith(b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n") and b"Basic dXNlcjp3b3Jk" in heard[1]
    assert b"Basic" not in heard[2]
