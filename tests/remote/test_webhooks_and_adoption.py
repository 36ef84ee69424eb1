"""A service in another language takes in old work, and has the provider's webhooks settle it."""

import hmac
import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from reconcile import DefinitionError
from reconcile.webhooks import matching
from tests.api.conftest import SECRET, Caller, problem
from tests.manual import examples

[WEBHOOK] = examples("webhooks.md", "toml")


@pytest.fixture
def deliver(client, monkeypatch):
    monkeypatch.setenv("BANK_WEBHOOK_SECRET", SECRET)

    def post(kind, claim, status, **more):
        data = {"id": "tr_1", "status": status, "metadata": {"ref": claim["reference"]}, **more}
        body, now = json.dumps({"type": kind, "data": data}), datetime.now(UTC)
        name = hmac.new(SECRET.encode(), body.encode(), "sha256").hexdigest()
        headers = {"webhook-id": name, "webhook-timestamp": str(int(now.timestamp())), "x-signature": name}
        headers["webhook-signature"] = Webhook(SECRET).sign(name, now, body)
        reply = client.post("/ops/webhooks/bank", body, content_type="application/json", headers=headers)
        matching.match_events()
        return reply.status_code

    return post


@pytest.mark.parametrize("scheme", ["", 'signature_header = "X-Signature"'])
def test_a_declared_webhook_settles_a_stage(payout, api, deliver, client, scheme):
    payout(provider=f"{WEBHOOK}\n{scheme}")
    claim = api.claim(started := api.start()).json()
    api.report(claim, "unknown")
    assert client.post("/ops/webhooks/bank", "{}", content_type="application/json").status_code == 401
    assert (deliver("refund.updated", claim, "paid"), api.stage(started)["state"]) == (200, "unknown")
    assert (deliver("transfer.updated", claim, "paid"), api.stage(started)["state"]) == (200, "done")


def test_with_accounts_an_event_settles_only_the_tenant_that_it_names(payout, api, deliver):
    payout(provider=f'accounts = "tenant"\n{WEBHOOK}\ntenant = "shop"')
    claim = api.claim(started := api.start(tenant="acme")).json()
    api.report(claim, "accepted")
    deliver("transfer.updated", claim, "paid", shop="globex")
    assert api.stage(started)["state"] == "accepted"
    deliver("transfer.updated", claim, "paid", shop="acme")
    assert api.stage(started)["state"] == "done"


@pytest.mark.parametrize(
    ("table", "says"),
    [
        (WEBHOOK.replace("BANK_", "NO_"), "NO_WEBHOOK_SECRET, which is not set"),
        (WEBHOOK.replace('"transfer.*"', "[]"), "needs event_types"),
        (WEBHOOK.replace('done = "paid"', ""), "statuses that mean done"),
        (f'accounts = "tenant"\n{WEBHOOK}', "needs account or tenant"),
    ],
)
def test_a_faulty_webhook_table_is_named(payout, deliver, table, says):
    with pytest.raises(DefinitionError, match=rf"\[providers.bank.webhook\] .*{says}"):
        payout(provider=table)


def test_adopted_work_is_looked_up_by_its_old_reference_and_never_sent(payout, api):
    payout(provider='accounts = "tenant"')
    adopter = Caller(["adopt"], tenants=["acme"])
    body = json.loads(*examples("adopting.md", "json")) | {"tenant": "acme"}
    first, again = adopter.post("/adoptions", **body), adopter.post("/adoptions", **body)
    assert (first.status_code, again.status_code, first.json()["adopted"]) == (201, 200, True)
    assert problem(api.claim(first.json()["id"])) == (409, "not-claimable")
    claim = api.poll()
    assert (claim["step"], claim["reference"], claim["account"]) == ("lookup", "old-7", "acme")
    assert api.report(claim, "done", provider_ref="tr_1").json()["state"] == "done"

    def refusal(**changes):
        return problem(adopter.post("/adoptions", **body | changes))

    assert refusal(references={"transfer": "old-8"}) == refusal(input={}) == (409, "key-conflict")
    assert refusal(key="new", references={"trasnfer": "r"}) == (422, "invalid")
    assert refusal(key="new", accounts={"bank": "globex"}) == (422, "invalid")
    assert refusal(tenant="globex") == (403, "forbidden")


def test_a_service_that_claims_by_name_waits_out_its_accounts_throttle(payout, api, clock):
    payout(provider='accounts = "tenant"')
    first, second = (api.start(key, tenant="busy") for key in "ab")
    api.report(api.claim(first).json(), "retry", throttled=True, retry_after=30)
    assert [problem(api.claim(second)) for _ in range(2)] == [(409, "not-yet")] * 2
    clock.sleep(31)
    assert api.claim(second).status_code == 201
