"""Accounts in the console, the API, a backlog's file, statements and the manual."""

from datetime import UTC, timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command

from reconcile import Account, DefinitionError
from reconcile.access import roles
from reconcile.cases import held_accounts, incidents, teams
from reconcile.db import clock as engine_clock
from reconcile.engine.capacity import pauses
from reconcile.models import Stage
from reconcile.models.cases import Case, Incident
from reconcile.models.controls import AccountGate
from reconcile.models.messages import Message
from reconcile.models.statements import Statement
from reconcile.statements import daily
from reconcile.worker import inline
from tests.accounts import shop
from tests.api.conftest import api, load, payout, service  # noqa: F401
from tests.console.reading import text_at
from tests.manual import examples
from tests.support import stage_of


def test_the_guides_example_runs(bank, clock):
    [example] = examples("accounts.md")
    exec(example.replace("https://bank.example", bank.url), {})
    clock.settle(within=1)
    assert len(bank.paid("acme")) == 1


def test_people_see_and_pause_only_the_accounts_of_their_tenants(bank, clock, client):
    special = {"acme": {"id": "acct-a"}, "globex": {"id": "acct-g"}}
    special |= {name: {"id": "acct-shared"} for name in ("initech", "hooli")}
    payment = shop.declare(bank.url, special, trip_after=1, cooldown=600)
    bank.expired.update(f"key-of-acct-{name}" for name in ("a", "g", "shared"))
    record, *_ = [payment.start("k", tenant=tenant) for tenant in special]
    clock.settle(within=1)
    admin, user = (roles.give(User.objects.create_user(name), "administrator", "on-call") for name in "ab")
    roles.set_tenants(admin, user, ["acme", "initech"])
    client.force_login(user)

    def page(path):
        return client.get(f"/ops/{path}").content.decode()

    def switch(action, account):
        form = {"do": action, "scope": "account", "target": f"bank/{account}"}
        client.post("/ops/providers/pause/", form)
        return pauses.is_paused("account", f"bank/{account}")

    listed = page("providers/")
    assert all(text in listed for text in ("acct-a", "acct-shared", "Credentials refused"))
    for path in ("providers/", "providers/?account=globex", "incidents/"):
        assert "acct-g" not in page(path) and "hooli" not in page(path)
    assert "Pause this account" in page(f"incidents/{Incident.objects.get(account='acct-a').id}/")
    assert "account at bank to work" in page(f"operations/{record.id}/")
    assert [switch("pause", name) for name in ("acct-a", "acct-g", "acct-shared")] == [True, False, False]
    assert "Resume" in page("providers/?account=acme")
    assert not switch("resume", "acct-a")


def test_whoever_is_on_call_is_told_which_accounts_calls_are_held(bank, clock):
    on_call = roles.give(User.objects.create_user("on-call"), "on-call")
    teams.set_up("operations", on_call=on_call)
    bank.expired.add("key-of-lapsed")
    shop.declare(bank.url, trip_after=1, cooldown=600).start("k", tenant="lapsed")
    clock.settle(within=1)
    told = Message.objects.get(user=on_call)
    assert (told.incident.account, told.incident.reason, told.details["held"]) == (
        "lapsed",
        "key_refused",
        True,
    )


def test_refused_credentials_are_not_covered_by_an_earlier_acknowledgement(db):
    on_call = roles.give(User.objects.create_user("on-call"), "on-call")
    teams.set_up("operations", on_call=on_call)
    AccountGate.objects.create(key="bank/acme", provider="bank", account="acme", trouble="account_failing")
    held_accounts.tell(engine_clock.now())
    incidents.acknowledge(on_call, Incident.objects.get())
    AccountGate.objects.update(trouble="key_refused")
    held_accounts.tell(engine_clock.now())
    assert list(Case.objects.open().values_list("reason", "acknowledged_at")) == [("key_refused", None)]


def test_a_service_is_told_the_account_and_one_that_is_throttled_holds_no_other(payout, api, clock):  # noqa: F811
    payout(provider='accounts = "tenant"')
    for key in range(12):
        api.start(f"k{key}", tenant="busy")
    well = api.start(tenant="well")
    first = api.poll()
    api.report(first, "retry", throttled=True, retry_after=30)
    assert (first["account"], api.stage(well)["account"]) == ("busy", "well")
    claims = [claim for _ in range(3) if (claim := api.poll())]
    assert [claim["account"] for claim in claims] == ["well"]
    clock.sleep(31)
    assert [api.poll()["account"] for _ in range(12)] == ["busy"] * 12


def with_a_key(tenant):
    return Account(f"acct-{tenant}", headers={"webhook-id": "x", "Authorization": "Bearer theirs"})


def test_a_toml_file_may_name_a_function_whose_keys_stay_here(payout):  # noqa: F811
    with pytest.raises(DefinitionError, match=r"\[providers.bank\] accounts is"):
        payout(provider='accounts = "tenants"')
    provider = payout(provider=f'accounts = "{__name__}.with_a_key"').stages["transfer"].provider
    assert [(account.id, account.headers) for account in provider.accounts_of("a")] == [("acct-a", {})]


def test_a_backlog_may_name_the_account_that_each_row_was_sent_to(bank, db, tmp_path):
    shop.declare(bank.url, {"one": [{"id": "one"}, {"id": "old"}]})
    (path := tmp_path / "backlog.csv").write_text(
        "key,tenant,reference,account.bank\na,one,r1,old\nb,one,r2,\n"
    )
    call_command("reconcile", "adopt", str(path), "--operation", "payment")
    assert dict(Stage.objects.values_list("reference", "account")) == {"r1": "old", "r2": "one"}


def test_each_accounts_statement_is_fetched_with_its_key_and_speaks_of_its_stages(bank, clock, configure):
    def statement(call, start, end):
        call.http.get("/payments?ref=all")
        return f"id,status,created\npay-1,succeeded,{sent_at.isoformat()}\n"

    payment = shop.declare(bank.url, statement=statement, accepted=True, lookup_after=[10**7])
    records, sent_at = [payment.start("k", tenant=tenant) for tenant in ("one", "two")], engine_clock.now()
    for record in records:
        inline.run_due(record.id)
    clock.sleep(timedelta(days=2).total_seconds())
    configure(STATEMENTS={"FETCH_DAYS": 3})
    daily.start_due()
    for fetch in daily.operation.records():
        inline.run_due(fetch.id)
    fetched = Statement.objects.filter(day=sent_at.astimezone(UTC).date()).order_by("account")
    assert [(one.account, one.tenant, one.summary["plan"]["lines"]["settles"]) for one in fetched] == [
        ("one", "one", 1),
        ("two", "two", 1),
    ]
    assert bank.asked("one") == bank.asked("two") == ["POST", "GET"]
    assert stage_of(records[0]).provider_ref == stage_of(records[1]).provider_ref


def test_one_error_is_not_a_failing_account_and_a_search_speaks_only_of_what_it_saw(bank, clock, client):
    payment = shop.declare(bank.url)
    bank.failing.add("acme")
    inline.run_due(payment.start("k", tenant="acme").id)
    admin, user = (roles.give(User.objects.create_user(name), "administrator") for name in "ab")
    client.force_login(user)
    page = text_at(client, "providers/?account=acme")
    assert "acme Some errors Calls with an error" in page and "Failing" not in page
    roles.set_tenants(admin, user, ["globex"])
    assert "No account that you can see has" in text_at(client, "providers/?account=acme")


def test_an_account_is_promised_no_probe_while_its_provider_is_paused(bank, clock, client):
    bank.expired.add("key-of-lapsed")
    payment = shop.declare(bank.url, trip_after=1, cooldown=600)
    payment.start("k", tenant="lapsed"), payment.start("k", tenant="well")
    clock.settle(within=1)
    client.force_login(roles.give(User.objects.create_user("ann"), "on-call"))
    assert "Earliest probe" in text_at(client, "providers/")
    assert "well No outage of its own" in text_at(client, "providers/?account=well")
    pauses.pause("provider", "bank")
    page = text_at(client, "providers/")
    assert "lapsed Paused" in page and "Earliest probe" not in page
