import http.server
import shutil
import smtplib
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from aiosmtpd.controller import Controller

from reconcile.testing.postgres import free_port
from reconcile.testing.proxy import HttpProxy, TcpProxy

FINAL_DOT = b"\r\n.\r\n"


class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers["Host"], body))
        if self.path == "/silent":
            self.close_connection = True
            return
        self.send_response(201)
        self.send_header("Set-Cookie", "a=1")
        self.send_header("Set-Cookie", "b=2")
        if self.command == "HEAD":
            self.send_header("Content-Length", "12345")
            self.end_headers()
        else:
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"%x\r\n<%s\r\n0\r\n\r\n" % (len(body) + 1, body))

    do_GET = do_PUT = do_HEAD = do_POST

    def log_message(self, *args):
        pass


@contextmanager
def echo_server(tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen = []
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def upstream():
    with echo_server() as server:
        yield server


@pytest.fixture
def proxy(upstream):
    with HttpProxy(upstream.url) as proxy:
        yield proxy


@pytest.fixture
def web(proxy):
    with httpx.Client(base_url=proxy.url, timeout=60, verify=False, trust_env=False) as client:
        yield client


def test_requests_and_replies_pass_unchanged(web, proxy, upstream):
    reply = web.post("/a%2Fb?q=1", content=b"\x00\xff")
    assert (reply.status_code, reply.content) == (201, b"<\x00\xff")
    assert reply.headers.get_list("set-cookie") == ["a=1", "b=2"]
    assert upstream.seen == [("POST", "/a%2Fb?q=1", f"127.0.0.1:{upstream.server_port}", b"\x00\xff")]
    assert web.put("/", content=iter([b"in ", b"chunks"])).content == b"<in chunks"
    assert web.head("/").headers["content-length"] == "12345"
    assert web.put("/", content=b"x", headers={"Expect": "100-continue"}).content == b"<x"
    assert [request.method for request in proxy.forwarded()] == ["POST", "PUT", "HEAD", "PUT"]


def test_the_host_header_can_be_kept(upstream, web):
    with HttpProxy(upstream.url + "/base/", keep_host=True) as proxy:
        web.get(proxy.url + "/x")
    assert upstream.seen == [("GET", "/base/x", f"127.0.0.1:{proxy.port}", b"")]


@pytest.mark.parametrize(("fault", "arrived"), [("drop_reply", 1), ("drop_request", 0)])
def test_a_drop_leaves_the_client_with_nothing_once(web, proxy, upstream, fault, arrived):
    proxy.script(fault)
    with pytest.raises(httpx.RemoteProtocolError):
        web.post("/")
    assert len(upstream.seen) == len(proxy.forwarded()) == arrived
    assert web.post("/").status_code == 201
    assert [(r.fault, r.status) for r in proxy.requests()] == [(fault, None), (None, 201)]


@pytest.mark.parametrize(("fault", "arrived"), [("answer", 0), ("answer_after", 1)])
def test_the_proxy_can_answer_in_the_upstreams_place(web, proxy, upstream, fault, arrived):
    proxy.script(fault, status=429, retry_after=7, body="slow down")
    reply = web.post("/")
    assert (reply.status_code, reply.headers["retry-after"], reply.text) == (429, "7", "slow down")
    assert len(upstream.seen) == arrived


@pytest.mark.parametrize(("fault", "arrived"), [("hold_before", 0), ("hold_after", 1)])
def test_a_held_request_goes_on_when_released(web, proxy, upstream, fault, arrived):
    proxy.script(fault)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(web.post, "/")
        proxy.wait_held()
        before = len(upstream.seen), reply.done()
        assert proxy.release() == 1
        assert reply.result().status_code == 201
    assert before == (arrived, False)
    assert len(upstream.seen) == 1


@pytest.mark.parametrize("fault", ["delay", "delay_before"])
def test_a_delay_makes_the_client_wait(web, proxy, fault):
    proxy.script(fault, seconds=0.1)
    assert web.post("/").elapsed.total_seconds() >= 0.1


def test_a_fault_strikes_only_the_chosen_requests(web, proxy):
    proxy.script("answer", None, method="put", path="/files", when=lambda request: b"!" in request.body)
    tries = [("PUT", "/files/1", b"!"), ("POST", "/files", b"!"), ("PUT", "/x", b"!"), ("PUT", "/files", b"")]
    statuses = [web.request(method, path, content=body).status_code for method, path, body in tries * 2]
    assert statuses == [503, 201, 201, 201] * 2


def test_an_upstream_that_hangs_up_is_not_asked_again(web, upstream):
    with pytest.raises(httpx.RemoteProtocolError):
        web.post("/silent")
    assert len(upstream.seen) == 1


def test_half_a_request_is_never_forwarded(proxy, upstream):
    with socket.create_connection((proxy.host, proxy.port)) as client:
        client.sendall(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf")
        client.shutdown(socket.SHUT_WR)
        assert client.recv(100) == b""
    assert upstream.seen == []


def test_refusing_is_a_real_refusal_and_ends(web, proxy):
    web.get("/")
    proxy.refuse()
    with pytest.raises(httpx.ConnectError):
        web.get("/")
    proxy.start()
    assert web.get("/").status_code == 201


def test_an_https_upstream_is_verified(tmp_path, web):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "cert"]
    subprocess.run(command.split() + files, cwd=tmp_path, check=True, capture_output=True)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with echo_server(serving) as server:
        with HttpProxy(server.url, tls=ssl.create_default_context(cafile=tmp_path / "cert")) as trusting:
            assert web.post(trusting.url, content=b"hi").content == b"<hi"
        with HttpProxy(server.url) as doubting:
            reply = web.post(doubting.url)
        assert reply.status_code == 502
        assert "CERTIFICATE_VERIFY_FAILED" in reply.text
        assert len(server.seen) == 1


def test_mistakes_in_a_script_are_named(proxy):
    with pytest.raises(ValueError, match="no fault 'lose'"):
        proxy.script("lose")
    with pytest.raises(ValueError, match="no option 'second'"):
        proxy.script("delay", second=1)
    with pytest.raises(ValueError, match="http:// or https://"):
        HttpProxy("127.0.0.1:1")
    with pytest.raises(ValueError, match="either before or after"):
        TcpProxy("127.0.0.1", proxy.port).cut(before=b"a", after=b"b")


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope.content)
        return "250 OK"


@pytest.mark.parametrize(("side", "delivered"), [("before", 0), ("after", 1)])
def test_smtp_cut_at_the_final_dot_looks_the_same_to_the_client_either_way(side, delivered):
    def send():
        with smtplib.SMTP(proxy.host, proxy.port, local_hostname="example.com") as smtp:
            smtp.sendmail("a@example.com", "b@example.com", "Subject: hi\r\n\r\nbody")

    mailbox = Mailbox()
    server = Controller(mailbox, "127.0.0.1", free_port(), ready_timeout=60, server_hostname="example.com")
    server.start()
    try:
        with TcpProxy("127.0.0.1", server.port) as proxy:
            proxy.cut(**{side: FINAL_DOT})
            with pytest.raises(smtplib.SMTPServerDisconnected):
                send()
            assert len(mailbox) == delivered
            send()
            assert (len(mailbox), proxy.cuts, proxy.connections) == (delivered + 1, 1, 2)
    finally:
        server.stop()


@pytest.fixture
def line():
    """A proxy, and the two ends of one connection through it."""
    with socket.create_server(("127.0.0.1", 0)) as listening, TcpProxy(*listening.getsockname()) as proxy:
        client = socket.create_connection((proxy.host, proxy.port), timeout=60)
        server = listening.accept()[0]
        server.settimeout(60)
        with client, server:
            yield proxy, client, server


@pytest.mark.parametrize(("side", "rest"), [("before", b""), ("after", b"OP")])
def test_a_marker_split_across_packets_is_still_seen(line, side, rest):
    proxy, client, server = line
    proxy.cut(**{side: b"STOP"})
    client.sendall(b"go ST")
    assert server.recv(100) == b"go ST"
    client.sendall(b"OP and more")
    assert server.recv(100) == rest
    server.sendall(b"an answer that must not arrive")
    assert client.recv(100) == b""


def test_cutting_everything_ends_both_sides(line):
    proxy, client, server = line
    assert proxy.cut_all() == 1
    assert client.recv(1) == server.recv(1) == b""


def test_a_client_that_has_finished_writing_still_gets_its_answer(line):
    _, client, server = line
    client.shutdown(socket.SHUT_WR)
    assert server.recv(1) == b""
    server.sendall(b"late")
    assert client.recv(4) == b"late"
