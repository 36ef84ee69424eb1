import json

import pytest
from django.db import OperationalError
from django.test import Client
from django.urls import include, path

from reconcile.core import registry
from reconcile.engine import start as starting
from reconcile.models import OperationRecord
from tests.api.conftest import Caller, problem

urlpatterns = [path("<slug:region>/back office/", include("reconcile.urls"))]


def test_job_1_a_repeated_start_gives_the_same_operation_and_other_input_is_refused(payout, api):
    payout()
    first = api.post("/operations", operation="payout", key="k", input={"a": 1, "b": 2})
    again = api.post("/operations", operation="payout", key="k", input={"b": 2.0, "a": 1})
    assert (first.status_code, again.status_code, first.json()) == (201, 200, again.json())
    assert problem(api.post("/operations", operation="payout", key="k", input={})) == (409, "key-conflict")


def test_an_operation_declared_in_python_is_started_and_run_by_workers(notice, api, clock):
    _, account = notice()
    started = api.start(operation="notice")
    clock.settle()
    assert api.stage(started, "notify")["state"] == "done" and len(account.effects()) == 1


def test_lists_are_filtered_and_paged_at_a_fixed_cost(payout, api, django_assert_max_num_queries):
    payout()
    ids = [api.start(f"k{n}", tenant="acme" if n % 2 else None) for n in range(7)]
    api.report(api.claim(ids[2]).json(), "done", provider_ref="t2")
    with django_assert_max_num_queries(8):
        first = api.get("/operations", limit=4).json()
    second = api.get("/operations", limit=4, before=first["next"]).json()
    assert [each["id"] for each in first["items"] + second["items"]] == ids[::-1] and second["next"] is None
    for query, wanted in [
        ({"tenant": "acme"}, ids[5::-2]),
        ({"tenant": ""}, ids[::-2]),
        ({"status": "done"}, [ids[2]]),
        ({"reference": "t2"}, [ids[2]]),
        ({"key": "k3", "operation": "payout"}, [ids[3]]),
    ]:
        assert [each["id"] for each in api.get("/operations", **query).json()["items"]] == wanted


def test_masked_fields_are_hidden_in_reads_even_where_a_report_echoes_them(payout, api):
    payout(operation='subject = "iban"')
    given = {"iban": "DE02120300000000202051", "holder": {"name": "Account Holder", "land": "DE"}}
    started = api.start(input=given)
    claim = api.poll()
    api.report(claim, "unknown", reason=f"No answer about {given['iban']}")
    refusal = api.post("/operations", operation="payout", key="another", input=given)
    assert problem(refusal) == (409, "subject-in-doubt")
    replies = [
        refusal,
        api.report(claim, "done", details={"paid": ["Account Holder"], "iban": "DE02 1203", "fee": 2}),
        api.post("/operations", operation="payout", key="k", input=given),
        api.get("/operations"),
        api.get(f"/operations/{started}"),
    ]
    assert replies[-1].json()["input"] == {"iban": "[hidden]", "holder": {"name": "[hidden]", "land": "DE"}}
    registry.operations.clear()
    for reply in [*replies, api.get(f"/operations/{started}")]:
        assert b"DE0212" not in reply.content and b"Account Holder" not in reply.content


def test_cap_4_lists_are_limited_for_each_token_and_work_is_not(payout, api, configure, clock):
    configure(API={"LIST_RATE": "2/m"})
    payout()
    assert [api.get("/operations", key="k").status_code for _ in range(2)] == [200, 200]
    refused = api.get("/operations")
    assert problem(refused) == (429, "rate-limited") and 0 < int(refused["Retry-After"]) <= 60
    assert Caller().get("/operations").status_code == 200 and api.claim(api.start()).status_code == 201
    clock.sleep(61)
    assert api.get("/operations").status_code == 200


def start(**more):
    return json.dumps({"operation": "payout", "key": "k", **more})


@pytest.mark.parametrize(
    ("body", "kind", "says"),
    [
        ("{", "malformed", "line 1"),
        (b"\xff\xfe\xff", "malformed", "JSON"),
        ('{"key": "a", "key": "b"}', "malformed", "twice"),
        pytest.param("[" * 100_000, "malformed", "deeply", id="deep"),
        ("", "invalid", "required"),
        ("[]", "invalid", "body"),
        (start(key=" "), "invalid", "key is empty"),
        (start(key="a\0"), "invalid", "key"),
        (start(key="\ud800"), "invalid", "key"),
        (start(tennant="acme"), "invalid", "tennant"),
        (start(input=float("nan")), "invalid", "JSON cannot hold"),
        (start(expires_at="2030-01-01T00:00:00"), "invalid", "timezone"),
        (start(expires_at="0001-01-01T00:00:00+14:00"), "invalid", "expires_at"),
        (start(operation="payuot"), "not-found", "payuot"),
        pytest.param(start(input="x" * 70_000), "too-large", "MAX_INPUT_BYTES", id="input"),
        pytest.param(start(input="x" * 300_000), "too-large", "262,144", id="body"),
    ],
)
def test_a_bad_request_gets_a_problem_that_names_the_cause(body, kind, says, payout, api):
    payout()
    reply = api.post("/operations", raw=body)
    assert problem(reply)[1] == kind and says in reply.json()["detail"]
    assert not OperationRecord.objects.exists()


def test_wrong_routes_methods_and_queries_are_problems_too(api):
    assert problem(api.get("/operation")) == (404, "not-found")
    assert (
        problem(api.get("/claims")) == (405, "method-not-allowed") and api.get("/claims")["Allow"] == "POST"
    )
    assert problem(api.get(f"/operations/{2**70}")) == (422, "invalid")
    assert api.get("/operations", limit=201).json()["errors"][0]["field"] == "limit"


@pytest.mark.parametrize(("error", "status"), [(KeyError, 500), (OperationalError, 503)])
def test_ext_8_a_crash_shows_and_logs_no_content(error, status, payout, api, monkeypatch, settings, caplog):
    def crash(*_, **__):
        raise error("private words")

    payout()
    settings.DEBUG = True
    monkeypatch.setattr(starting, "start", crash)
    reply = api.post("/operations", raw=start())
    assert problem(reply)[0] == status and error.__name__ in caplog.text
    assert "private words" not in reply.content.decode() + caplog.text


def test_the_document_names_whatever_prefix_it_is_served_under(api, settings):
    settings.ROOT_URLCONF = __name__
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    (server,) = Client().get("/eu/back office/api/v1/openapi.json").json()["servers"]
    assert server == {"url": "/eu/back%20office/api/v1"}
    assert api.client.get(f"{server['url']}/operations").json() == {"items": [], "next": None}


def test_reconciles_own_operations_are_beyond_every_token(notice, api):
    record = notice(name="reconcile.chore", operation={"internal": True})[0].start("k")
    assert problem(api.post("/operations", operation="reconcile.chore", key="x")) == (404, "not-found")
    assert problem(api.post(f"/operations/{record.id}/cancel")) == (404, "not-found")
    assert api.get("/operations").json()["items"] == []
