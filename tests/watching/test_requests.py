"""The requests that each attempt lists, over real sockets."""

import asyncio
import json
import smtplib
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
import requests
from aiosmtpd.controller import Controller

from reconcile.core import attempt_logs
from reconcile.core.attempt_logs import AttemptLog
from reconcile.watching import journal, review
from tests.queues.harness import free_port
from tests.watching.support import report_of

BODY = {"ref": "r", "to": "in-the-body"}


def with_urllib(url):
    request = urllib.request.Request(url, json.dumps(BODY).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=30) as reply:
        return json.load(reply)


def with_async_httpx(url):
    async def post():
        async with httpx.AsyncClient() as client:
            return (await client.post(url, json=BODY)).raise_for_status().json()

    return asyncio.run(post())


def with_requests(url):
    reply = requests.post(url, json=BODY, timeout=30)
    reply.raise_for_status()
    return reply.json()


def in_a_thread(url):
    with ThreadPoolExecutor() as pool:
        return pool.submit(with_requests, url).result()


CLIENTS = [
    lambda url: httpx.post(url, json=BODY).raise_for_status().json(),
    with_async_httpx,
    with_requests,
    with_urllib,
    in_a_thread,
]


@pytest.fixture
def attempt_of(fake, monkeypatch):
    """Runs a job that ends by raising, and gives its one attempt."""
    writing = journal.of_this_process()
    note = writing.note
    # Other threads and event loops cannot use the test's connection.
    monkeypatch.setattr(writing, "note", lambda row, wait: row["ending"] and note(row, wait))

    def run(function):
        def job():
            function()
            raise ValueError

        fake.run(job)
        review.sweep()
        return report_of("job-1")["attempts"][0]

    return run


def seen(attempt):
    return [
        (each["method"], each["status"], each["sent"], each["may_have_effect"])
        for each in attempt["requests"]
    ]


@pytest.mark.parametrize("post", CLIENTS)
def test_each_library_shows_its_replies_and_no_content(attempt_of, new_account, post):
    account, results = new_account(), []
    url = f"{account.url}/charges?key=in-the-query"

    def job():
        results.append(post(url))
        for _ in range(2):
            with suppress(Exception):
                post(url)
        post(f"http://127.0.0.1:{free_port()}/charges?key=in-the-query")

    account.script("slow", seconds=0)
    account.script("reject")
    account.script("drop_reply")
    attempt = attempt_of(job)
    assert results[0]["id"] == account.effects()[0]["id"]
    assert seen(attempt) == [
        ("POST", 201, True, True),
        ("POST", 422, True, False),
        ("POST", None, True, True),
        ("POST", None, False, False),
    ]
    assert {each["host"] for each in attempt["requests"]} == {"127.0.0.1"}
    assert attempt["requests"][0]["request_id"] and attempt["outcome"] == "unknown"
    assert attempt["error"].startswith("It sent a POST to 127.0.0.1 and got no reply.")
    assert "key=in-the" not in attempt["error"] and "in-the" not in json.dumps(attempt["requests"])


def test_reads_refusals_and_harmless_hosts_leave_a_job_failed(attempt_of, new_account, configure):
    configure(WATCH_TASKS={"*": {"harmless_hosts": ["local*"]}})
    account = new_account()

    def job():
        requests.get(f"{account.url}/charges?ref=r", timeout=30)
        httpx.post(f"{account.url}/charges", json=BODY)
        httpx.post(f"{account.url.replace('127.0.0.1', 'localhost')}/charges", json=BODY)

    account.script("rate_limit")
    attempt = attempt_of(job)
    assert ([status for _, status, _, _ in seen(attempt)], attempt["outcome"]) == ([200, 429, 201], "failed")


def test_mail_shows_the_servers_answer_and_its_id(attempt_of):
    class Server:
        async def handle_RCPT(self, server, session, envelope, address, options):
            envelope.rcpt_tos.append(address)
            return "550 No such user" if "nobody" in address else "250 OK"

        async def handle_DATA(self, server, session, envelope):
            if b"drop" in envelope.content:
                server.transport.close()
            return "250 Ok: queued as 4F2A1"

    def job():
        with smtplib.SMTP("127.0.0.1", server.port, local_hostname="localhost") as client:
            assert client.sendmail("a@example.com", "b@example.com", "hello") == {}
            with pytest.raises(smtplib.SMTPRecipientsRefused):
                client.sendmail("a@example.com", "nobody@example.com", "hello")
            client.sendmail("a@example.com", "b@example.com", "drop")

    server = Controller(Server(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    server.start()
    try:
        attempt = attempt_of(job)
    finally:
        server.stop()
    assert seen(attempt) == [
        ("SMTP", 250, True, True),
        ("SMTP", 550, True, False),
        ("SMTP", None, True, True),
    ]
    assert attempt["requests"][0]["request_id"] == "4F2A1"
    assert attempt["error"].startswith("It sent an email through 127.0.0.1 and got no reply.")


def test_a_write_still_counts_once_later_requests_have_pushed_it_off_the_list(attempt_of, new_account):
    account = new_account()

    def job():
        with httpx.Client(base_url=account.url) as client:
            client.post("/charges", json=BODY)
            for _ in range(attempt_logs.MAX_REQUESTS):
                client.get("/charges?ref=r")

    attempt = attempt_of(job)
    assert (len(attempt["requests"]), attempt["outcome"]) == (attempt_logs.MAX_REQUESTS, "unknown")


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ('Traceback (most recent call last):\n  File "a"\n    x\nKeyError: 1\nmore', "KeyError", "1\nmore"),
        (
            "Traceback (most recent call last):\nA: 1\n\nTraceback (most recent call last):\n  x\nb.B",
            "b.B",
            "",
        ),
        ("  + Exception Group Traceback (most recent call last):\n  |   x\n  | G: two", "G", "two"),
        ("Work-horse terminated", "", "Work-horse terminated"),
        ("E: url: https://h.example/bot1:KEY/send", "E", "url: https://h.example/[hidden]"),
        ("E: retries exceeded with url: /hooks/KEY (why)", "E", "retries exceeded with url: /[hidden] (why)"),
        ("E: 'https://h.example?key=1' /app/x.py", "E", "'https://h.example?[hidden]' /app/x.py"),
        ("E: for url https://ann:pw@h.example/x?key=1&b=2 (why?)", "E", None),
    ],
)
def test_the_last_error_is_read_from_a_traceback_without_the_secrets_of_an_address(text, error, message):
    log = AttemptLog().with_traceback(text)
    without_secrets = "for url https://[hidden]@h.example/[hidden] (why?)"
    assert (log.error, log.message) == (error, without_secrets if message is None else message)


def test_a_huge_error_keeps_its_frames_and_is_capped():
    log = AttemptLog().with_traceback(
        "Traceback (most recent call last):\n  the frame\nE: " + "a?" * 2_000_000
    )
    assert "the frame" in log.traceback and len(json.dumps(log.dump())) < 3 * attempt_logs.MAX_MESSAGE
