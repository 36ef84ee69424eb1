import io
import json
import logging
from importlib import import_module
from types import SimpleNamespace

import httpx
import pytest
from django.apps import apps
from django.contrib.auth.models import Group, Permission
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from reconcile import Absent, Account, Done, InDoubt, Operation, Provider, at_most_once
from reconcile.core import attempt_logs
from reconcile.core.hiding import Hider
from reconcile.models import Evidence, OperationRecord
from reconcile.providers.smtp import Smtp
from reconcile.retention import erasure
from reconcile.testing.clock import run_to_rest
from reconcile.worker import debugging, inline
from tests.api.conftest import Caller
from tests.console.reading import text_of
from tests.debugging.conftest import everything_stored, logs_of
from tests.support import stage_of

REFUSAL = {"error": "The postcode does not match the city."}


def reads_a_missing_field(call):
    a_local = "".join(["LOCAL", "-VALUE"])
    reply = call.http.post("/v1/transfers", json={"note": a_local}).json()
    return Done(provider_ref=reply["transfer_id"])


def sends(call):
    return Done(provider_ref=call.http.post("/v1/transfers", json=call.input).json()["id"])


def page_of(stage, user):
    client = Client()
    client.force_login(user)
    return text_of(client.get(stage.operation.get_absolute_url()))


def shown(*arguments):
    call_command("reconcile", "show", "pay", "order-1", *arguments, stdout=(out := io.StringIO()))
    return out.getvalue()


def evidence_of(stage, *scopes):
    return Caller(scopes).get(f"/operations/{stage.operation_id}/evidence")


def test_a_bug_keeps_its_traceback_its_message_and_its_requests_and_no_local(run, bank):
    stage = run(reads_a_missing_field)
    [log] = logs_of(stage)
    assert (stage.state, log.error, log.message) == ("unknown", "KeyError", "'transfer_id'")
    assert log.traceback.splitlines()[1].endswith("in reads_a_missing_field")
    [request] = log.requests
    assert (request.method, f"http://{request.host}", request.path) == ("POST", bank.url, "/v1/transfers")
    assert (request.status, request.request_id, request.body) == (200, "req_7", "")
    assert request.took_ms is not None and "LOCAL-VALUE" not in everything_stored()


def test_a_lookup_keeps_a_log_and_the_page_lists_its_repeats_once(run, bank, staff):
    bank.replies = {"/v1/transfers": (None, ""), "/find": (400, {"error": "Use reference, not ref."})}
    stage = run(sends, lookup=lambda call: call.http.get("/find", params={"ref": call.reference}), within=9)
    first, _second, *_more = logs_of(stage, "lookup")
    assert first.requests[0].path == f"/find?ref={stage.reference}"
    assert page_of(stage, staff.operator).count("GET 127.0.0.1") == 1
    assert "Use reference, not ref." in shown()


@pytest.mark.parametrize("atomic", [True, False])
def test_a_local_stage_keeps_its_traceback(atomic, clock):
    operation = Operation("books")
    operation.stage(lambda call: call.input["total"], name="book", atomic=atomic, attempts=1)
    [log] = logs_of(stage_of(run_to_rest(operation.start("k"))))
    assert log.message == "'total'" and 'call.input["total"]' in log.traceback


def test_a_protected_function_keeps_the_requests_of_its_own_client(bank, transactional_db):
    @at_most_once(provider=Provider("bank", bank.url, dedupes_for=None), key="order")
    def pay(order):
        httpx.get(f"{bank.url}/balance", trust_env=False)
        return httpx.post(f"{bank.url}/transfers", trust_env=False).json()["transfer_id"]

    with pytest.raises(InDoubt):
        pay("k")
    [log] = logs_of(stage_of(OperationRecord.objects.get()))
    assert [(made.method, made.status, made.request_id) for made in log.requests] == [
        ("GET", 200, "req_7"),
        ("POST", 200, "req_7"),
    ]
    assert log.error == "KeyError"


@pytest.mark.parametrize("declared", [False, True])
def test_the_mail_adapter_keeps_what_the_server_said(declared, smtpd, clock):
    smtpd.replies["a@example.com"] = "550 5.1.1 No mailbox a@example.com here"
    smtp = Smtp("smtp", host="127.0.0.1", port=smtpd.port, security="none", effects_through_call=declared)
    operation = Operation("mail", masked=["to"])
    mail = {"subject": "Hi", "text": "Hello", "sender": "shop@example.com"}
    operation.stage(lambda call: smtp.send(call, **call.input, **mail), name="send", provider=smtp)
    [log] = logs_of(stage_of(run_to_rest(operation.start("k", {"to": "a@example.com"}))))
    [request] = log.requests
    assert (request.method, request.status, request.body) == ("SMTP", 550, "5.1.1 No mailbox [hidden] here")


def test_a_remote_worker_can_report_a_traceback_and_requests(payout, db):
    payout()
    api = Caller(["read", "start", "work", "logs"])
    started = api.start(input={"iban": "DE02120300000000202051"})
    stack = "TypeError: no bank for DE02120300000000202051\n    at pay (payouts.mjs:12:3)"
    made = {"method": "post", "url": "https://bank.example/v1/pay?key=PLANTED9", "status": 500}
    requests = [{**made, "body": "bad key PLANTED9"}, {"method": "GET", "url": "http://[::"}]
    assert (
        api.report(api.claim(started).json(), "unknown", traceback=stack, requests=requests).status_code
        == 200
    )
    log = api.get(f"/operations/{started}/evidence").json()["items"][0]["log"]
    assert log["error"] == "TypeError" and "no bank for [hidden]\n    at pay" in log["traceback"]
    assert (log["requests"][0]["path"], log["requests"][0]["body"]) == (
        "/v1/pay?key=[hidden]",
        "bad key [hidden]",
    )
    assert "PLANTED" not in everything_stored()


def test_a_callback_can_answer_with_a_traceback(payout, service, clock):
    payout(stage=f"send = {service.url}")
    service.replies = [(200, {"outcome": "unknown", "traceback": "TypeError: no bank\n    at pay"})]
    Caller().start()
    [log] = logs_of(stage_of(run_to_rest(OperationRecord.objects.get(), 1)))
    assert (log.error, [made.path for made in log.requests]) == ("TypeError", ["/hook"])


def test_the_secrets_of_a_tenants_account_are_hidden(run, bank):
    key = "".join(["plain", "word"])  # Nothing in its shape or its place marks it as a secret.
    bank.replies["*"] = (422, {"error": f"{key} is not allowed"})
    stage = run(
        lambda call: call.http.post(f"/{key}/pay"), accounts=lambda tenant: Account("a", secrets=[key])
    )
    assert logs_of(stage)[0].requests[0].path == "/[hidden]/pay" and key not in everything_stored()


def test_only_those_with_the_permission_see_the_text_of_a_log(run, bank, staff):
    bank.replies["*"] = (422, REFUSAL)
    stage = run(sends)
    allowed = [
        page_of(stage, staff.operator),
        page_of(stage, staff.approver),
        shown(),
        shown("--json", "--logs"),
    ]
    allowed += [shown("--as", "operator-1"), evidence_of(stage, "read", "logs").text]
    others = [page_of(stage, staff.reader), page_of(stage, staff.admin), shown("--as", "reader")]
    others += [shown("--as", "reader", "--json", "--logs"), evidence_of(stage, "read").text]
    for private in ("postcode does not match", "/v1/transfers", "Traceback"):
        assert all(private in text for text in allowed) and not any(private in text for text in others)
    assert all("422" in text and "req_7" in text for text in others)
    assert "Your role cannot see tracebacks" in others[0]


def test_an_upgrade_gives_the_permission_to_groups_that_repair(staff):
    Permission.objects.filter(codename="view_logs").delete()
    Group.objects.create(name="support").permissions.add(Permission.objects.get(codename="triage"))
    migration = import_module("reconcile.migrations.0026_give_logs_permission")
    migration.give_to_those_who_repair(apps, SimpleNamespace(connection=connection))
    given = Group.objects.filter(permissions__codename="view_logs").values_list("name", flat=True)
    assert set(given) == {"operator", "on-call", "approver", "support"}


def test_planted_secrets_are_nowhere(run, bank, staff, caplog):
    caplog.set_level(logging.DEBUG)
    mark = "PLANTED"  # Kept apart, so that no line of source in a traceback has a whole one.
    secret = {name: f"{name}{mark}9+x" for name in "abcdefghijk"}

    def echo(request):
        said = f"{request.path} {request.headers} {request.body.decode()}"
        return 422, {"access_token": secret["a"], "said": said}

    def leaks(call):
        try:
            call.http.post(
                f"http://me:{secret['b']}@127.0.0.1:{bank.server_port}/hooks/{secret['c']}",
                params={"key": secret["d"], "other": secret["e"]},
                headers={"X-Shop": secret["f"], "Cookie": f"sid={secret['g']}"},
                json={"card": {"password": secret["h"]}, **call.input},
            )
        except httpx.HTTPStatusError as error:
            sent = [value for name, value in secret.items() if name not in "ak"]
            raise ValueError(f"{sent} {error.request.url} {call.input} password={secret['k']}") from error

    bank.replies["*"] = echo
    stage = run(leaks, {"iban": 'Zoë "IBAN-X"'}, headers={"X-Api-Key": secret["i"]}, secrets=[secret["j"]])
    [log] = logs_of(stage)
    assert log.requests[0].path == "/hooks/[hidden]?key=[hidden]&other=[hidden]"
    assert "X-Shop: [hidden]" in log.requests[0].body and log.error == "ValueError"
    seen = page_of(stage, staff.on_call) + shown() + evidence_of(stage, "read", "logs").text + caplog.text
    assert mark not in everything_stored() + seen
    assert "IBAN-X" not in json.dumps(log.dump()) + seen
    assert "Traceback" not in caplog.text and "/hooks" not in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer PLANTED-9x",
        "{'api_key': 'PLANTED two words'}",
        '{"client_secret":"PLANTED',
        "<SessionToken>PLANTED</SessionToken>",
        "postgres://me:PLANTED@db/shop",
        "no such key sk_live_PLANTED0123456789",
        "token: PLANTED_1",
    ],
)
def test_what_looks_like_a_secret_is_hidden(text, monkeypatch):
    monkeypatch.setattr("reconcile.core.redaction._secrets", [])  # Other tests' providers leave theirs.
    assert "PLANTED" not in Hider()(text, 1000)


@pytest.mark.parametrize(
    "text",
    ["Invalid token: expired", "KeyError: 'token'", 'token=call.input["t"]', "Basic validation failed"],
)
def test_ordinary_words_about_secrets_stay(text):
    assert Hider()(text, 1000) == text


def test_no_part_of_a_value_is_left_where_the_text_is_cut(run, bank):
    bank.replies["*"] = (422, b"x" * (attempt_logs.MAX_BODY - 12) + b"DE02120300000000202051")
    assert logs_of(run(sends, {"iban": "DE02120300000000202051"}))[0].requests[0].body.endswith("x[hidden]")


@pytest.mark.parametrize(
    ("body", "kind", "said"),
    [
        (b"Too long. " * 400_000, "text/plain", "the start of a reply of 4,000,000 bytes"),
        (bytes(range(256)) * 8, "image/png", "not text. Its size in bytes: 2,048"),
        ("Straße fehlt".encode("latin-1"), "text/plain; charset=latin-1", "Straße fehlt"),
        (b"abc", "text/plain; charset=hex", "not text"),
        (b"<script>alert(1)</script>\x1b[2J", "text/html", "<script>alert(1)</script>"),
    ],
    ids=["huge", "binary", "latin-1", "no charset", "markup"],
)
def test_any_error_body_is_capped_and_shown_as_text(body, kind, said, run, bank, staff):
    bank.replies["*"] = (422, body, {"content-type": kind})
    stage = run(sends)
    assert stage.state == "failed" and len(json.dumps(logs_of(stage)[0].dump())) < 3000
    assert said in page_of(stage, staff.operator) and "\x1b" not in shown()


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Hostile(Exception):
    def __getattr__(self, name):
        raise RuntimeError


def chained():
    error = KeyError("first")
    error.__cause__ = last = ValueError("last")
    last.__cause__ = error
    return last


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (Unprintable, ["Unprintable"]),
        (Hostile, ["Hostile"]),
        (chained, ["KeyError: 'first'", "ValueError: last"]),
        (lambda: ExceptionGroup("two", [KeyError("a" * 10**6), OSError("b")]), ["KeyError", "OSError: b"]),
        (lambda: ValueError("line\n" * 10**5), ["ValueError: line"]),
        (lambda: ValueError("\0 \ud800 " + "token=" * 10**5), ["ValueError"]),
    ],
)
def test_any_exception_is_kept_within_the_cap(make, parts, run):
    def fails(call):
        raise make()

    stage = run(fails)
    [log] = logs_of(stage)
    assert stage.state == "unknown" and all(part in log.traceback for part in [*parts, "in fails"])
    assert len(log.traceback) <= attempt_logs.MAX_TRACEBACK + 3


def test_a_log_that_cannot_be_made_does_not_cost_the_result(run, monkeypatch):
    monkeypatch.setattr(debugging, "log_of", None)
    assert run(sends).state == "done"


def test_a_stage_cannot_pass_its_details_off_as_a_log(run, staff):
    stage = run(lambda call: Done(details={attempt_logs.KEY: "mine"}))
    assert stage.result == {attempt_logs.KEY: "mine"} and "It happened." in page_of(stage, staff.operator)


def test_a_successful_send_pays_no_statement_for_its_log(run, monkeypatch):
    operation = run(sends).definition.operation

    def statements(key):
        record = operation.start(key)
        with CaptureQueriesContext(connection) as made:
            inline.run_due(record.id)
        ours = [
            query for query in made if "reconcile_evidence" in query["sql"] or "attempt_log" in query["sql"]
        ]
        return len(ours), len(logs_of(stage_of(record)))

    count, logs = statements("with")
    monkeypatch.setattr(debugging, "log_of", lambda *_: None)
    assert logs == 1 and statements("without") == (count, 0)


@pytest.mark.parametrize("remove", [erasure.erase, erasure.purge])
def test_erasing_and_pruning_remove_logs(remove, run, bank, clock):
    bank.replies["*"] = (422, REFUSAL)
    stage = run(sends, lookup=lambda call: call.http.get("/find") and Absent())
    stage.definition.operation.cancel("order-1")
    clock.settle()
    assert "postcode" in everything_stored()
    assert remove(erasure.finished(), [stage.operation_id]) == 1
    assert "postcode" not in everything_stored() and not Evidence.objects.exclude(details={}).exists()
