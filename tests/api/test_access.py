import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.test import Client

from reconcile.models import Attempt, OperationRecord
from reconcile.models.access import AuditEntry
from reconcile.models.api import Token
from tests.api.conftest import Caller, problem


def token(*arguments):
    call_command("reconcile", "token", *arguments, stdout=(out := StringIO()))
    return out.getvalue()


def listing(secret):
    return Client().get("/ops/api/v1/operations", headers={"Authorization": f"Bearer {secret}"})


def test_a_token_is_shown_once_stored_as_a_hash_and_refused_once_revoked(payout, db, settings):
    payout()
    secret = token("create", "billing", "--scope", "read", "--operation", "payout").strip()
    assert secret[8:] not in str(list(Token.objects.values())) + token("list") + token("list", "--json")
    settings.SECRET_KEY = "a rotated key"
    assert listing(secret).status_code == 200
    assert problem(listing(Token.objects.get().digest)) == (401, "unauthenticated")
    token("revoke", "billing")
    assert problem(listing(secret)) == (401, "unauthenticated")
    (listed,) = json.loads(token("list", "--json"))
    assert listed["state"] == "revoked" and listed["used_at"]
    assert (
        listing(token("create", "billing", "--scope", "read", "--all-operations").strip()).status_code == 200
    )


def test_a_token_expires(clock):
    secret = token("create", "brief", "--scope", "read", "--all-operations", "--days", "1").strip()
    assert listing(secret).status_code == 200
    clock.sleep(86_401)
    assert listing(secret).status_code == 401 and "expired" in token("list")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("create a --scope read --operation payuot", "Declared: [a-z_, ]*payout"),
        ("create taken --scope read --all-operations", "There is a token named"),
        ("create a --scope cases --all-operations", "needs an owner"),
        ("create a --scope draft --all-operations", "needs an owner"),
        ("create a --scope cases --all-operations --owner nobody", "no user 'nobody'"),
        ("create a --scope read --all-operations --days 0", "--days must be"),
        ("create a/b --scope read --all-operations", "A token's name"),
        ("create a --scope read", "--all-operations is required"),
        ("revoke nothing", "no token named"),
    ],
)
def test_the_token_command_names_a_mistake(arguments, says, payout, db):
    payout()
    token("create", "taken", "--scope", "read", "--all-operations")
    with pytest.raises(CommandError, match=says):
        token(*arguments.split())
    assert Token.objects.count() == 1


def test_every_route_needs_a_token_with_its_scope_and_a_session_is_not_one(admin_client, admin_user):
    paths = admin_client.get("/ops/api/v1/openapi.json").json()["paths"]
    routes = [(path, method, about) for path, methods in paths.items() for method, about in methods.items()]
    assert len(routes) == 17
    for path, method, about in routes:
        url = "/ops/api/v1" + path.format(id=1, stage="transfer", claim="claim_1")
        refused = getattr(admin_client, method)(url)
        assert problem(refused) == (401, "unauthenticated") and refused["WWW-Authenticate"] == "Bearer"
        needed = about["description"].rpartition("Scope: ")[2].strip(". \n")
        others = Caller(set(Token.Scope.values) - {needed}, owner=admin_user)
        assert problem(getattr(others.client, method)(url)) == (403, "forbidden"), path


@pytest.mark.parametrize("limit", [{"tenants": ["acme"]}, {"operations": ["notice"]}, {"tenants": []}])
def test_work_out_of_a_tokens_reach_is_neither_seen_nor_touched(limit, payout, api):
    payout()
    claimed, waiting = api.start("a", tenant="globex"), api.start("b", tenant="globex")
    claim = api.claim(claimed).json()
    outsider = Caller(**limit)
    assert problem(outsider.post("/operations", operation="payout", key="c", tenant="globex"))[0] == 403
    assert problem(outsider.post("/operations", operation="payout", key="c"))[0] == 403
    for reply in (
        outsider.get(f"/operations/{waiting}"),
        outsider.get(f"/operations/{claimed}/evidence"),
        outsider.post(f"/operations/{waiting}/cancel"),
        outsider.post(f"/operations/{waiting}/abandon"),
        outsider.claim(waiting),
        outsider.report(claim, "done"),
    ):
        assert problem(reply) == (404, "not-found")
    assert outsider.poll() is None and outsider.poll(operations=["payout"]) is None
    for query in ({}, {"tenant": "globex"}, {"reference": claim["reference"]}):
        assert outsider.get("/operations", **query).json()["items"] == []
    assert (OperationRecord.objects.count(), Attempt.objects.count()) == (2, 1)
    assert Caller(tenants=["globex"], operations=["payout"]).poll()["operation_id"] == waiting


def test_the_audit_trail_keeps_a_tokens_owner_by_id_so_that_their_name_can_be_erased(payout, admin_user):
    token("create", "bot", "--scope", "read", "--all-operations", "--owner", admin_user.username)
    details = AuditEntry.objects.get(action="create_token").details
    assert details == {"scopes": ["read"], "owner_pk": str(admin_user.pk)}
