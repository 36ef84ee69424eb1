import base64

import pytest
from django.core import checks

from reconcile import DefinitionError
from reconcile.testing.postgres import free_port
from tests.api.conftest import SECRET
from tests.remote.test_claims import grant
from tests.support import stage_of
from tests.worker.far import SECRET as CLIENT_SECRET
from tests.worker.far import step


def test_job_4_silence_is_settled_by_a_signed_lookup_callback(payout, api, service, clock):
    payout(lookup=service.url)
    started = api.start(input={"n": 1}, tenant="acme")
    claim = api.poll()
    service.replies = [(200, {"outcome": "done", "provider_ref": "t1"})]
    clock.settle()
    (call,) = service.calls
    assert call["type"] == "stage.lookup"
    assert [call["data"][name] for name in ("reference", "input", "tenant")] == [
        claim["reference"],
        {"n": 1},
        "acme",
    ]
    assert (api.stage(started)["state"], api.stage(started)["attempts"]) == ("done", 1)


@pytest.mark.parametrize(
    "reply",
    [
        (404, {"outcome": "absent"}),
        (500, {"outcome": "absent"}),
        (200, b"<html>"),
        (200, b""),
        (200, {}),
        (200, {"outcome": "absent", "others": [{"outcome": "done"}]}),
    ],
)
def test_a_broken_lookup_callback_never_proves_absence(reply, payout, api, service, clock):
    payout(lookup=service.url)
    started = api.start()
    api.poll()
    service.replies = [reply] * 100
    clock.settle(within=600)
    assert 2 < len(service.calls) < 100  # The two of `lookup_after`, and then slow polls.
    assert (api.stage(started)["state"], api.stage(started)["concern"]) == ("unknown", "unknown")


def test_an_approved_redo_reaches_the_service_once_after_a_last_lookup(payout, api, service, clock):
    payout(lookup=service.url, stage=f"redo = {service.url}")
    started = api.start()
    api.poll()
    service.replies = [(200, {"outcome": "absent"})] * 2 + [(200, {"outcome": "done"})]
    clock.settle()
    assert api.stage(started)["state"] == "missing"
    grant(started)
    clock.settle()
    assert [call["type"] for call in service.calls] == ["stage.lookup", "stage.lookup", "stage.redo"]
    assert api.stage(started)["state"] == "done"


@pytest.mark.parametrize(
    "reply", [(400, {}), (401, {}), (503, {}), (200, b"ok"), (200, {"outcome": "absent"})]
)
def test_an_error_from_a_send_callback_is_unknown_since_the_provider_may_have_been_called(
    reply, payout, service, clock
):
    record = payout(lookup="false", stage=f"send = {service.url}").start("k")
    service.replies = [reply]
    clock.settle()
    assert (stage_of(record).state, len(service.calls)) == ("unknown", 1)


def test_a_service_that_says_429_is_called_again(payout, service, clock):
    record = payout(stage=f"send = {service.url}").start("k")
    service.replies = [(429, {}), (200, {"outcome": "done"})]
    clock.settle()
    assert (stage_of(record).state, len(service.calls)) == ("done", 2)


def test_job_t4_a_service_that_is_down_leaves_nothing_in_doubt(payout, clock):
    record = payout(stage=f'send = "http://127.0.0.1:{free_port()}/"').start("k")
    clock.settle()
    assert (stage_of(record).state, stage_of(record).concern) == ("failed", "exhausted")


def test_callbacks_are_signed_with_every_secret_while_one_replaces_another(
    payout, service, clock, monkeypatch
):
    record = payout(stage=f"send = {service.url}").start("k")
    monkeypatch.setenv("CALLBACK_SECRET", f"{base64.b64encode(b'n' * 32).decode()} {SECRET}")
    service.replies = [(200, {"outcome": "done"})]
    clock.settle()
    assert stage_of(record).state == "done"


@pytest.mark.parametrize("secret", ["", "whsec_c2hvcnQ=", "not base64, though it is long enough!"])
def test_without_a_good_secret_the_checks_fail_and_nothing_is_sent(
    secret, payout, service, clock, monkeypatch
):
    record = payout(stage=f"send = {service.url}").start("k")
    monkeypatch.setenv("CALLBACK_SECRET", secret)
    (error,) = [each for each in checks.run_checks(tags=["reconcile"]) if each.id == "reconcile.E701"]
    assert "CALLBACK_SECRET" in error.msg
    clock.settle()
    assert (service.calls, stage_of(record).state) == ([], "failed")


@pytest.mark.parametrize(
    ("url", "warned"), [("http://pay.example.com/", True), ("https://pay.example.com/", False)]
)
def test_a_callback_without_tls_is_warned_of(url, warned, payout):
    payout(lookup=f'"{url}"')
    assert ("reconcile.W701" in [each.id for each in checks.run_checks(tags=["reconcile"])]) == warned


def oauth_table(token_url):
    return f'oauth = {{token_url = "{token_url}", client_id = "shop", client_secret_env = "CLIENT_SECRET"}}'


def test_callbacks_pass_an_oauth_gateway_and_nothing_is_in_doubt_without_a_token(
    payout, far, clock, monkeypatch
):
    far.tokens, far.token_status = set(), 500
    operation = payout(operation=oauth_table(f"{far.url}/token"), stage=f'send = "{far.url}/callback"')
    assert "CLIENT_SECRET is not set" in str(checks.run_checks())
    monkeypatch.setenv("CLIENT_SECRET", CLIENT_SECRET)
    assert (step(operation, "no token")[0].kind, far.paths()) == ("retry", ["/token"])
    far.token_status = 200
    assert step(operation, "first")[0].kind == "done"
    far.tokens, far.heard = set(), []
    assert (step(operation, "revoked")[0].kind, far.paths()) == ("done", ["/callback", "/token", "/callback"])
    far.tokens, far.honours_tokens = set(), False
    assert step(operation, "refused")[1].key_refused


def test_a_fault_in_the_oauth_table_is_named(payout):
    with pytest.raises(DefinitionError, match=r"\.oauth\] token_url must be a URL"):
        payout(operation=oauth_table("login.example"))
