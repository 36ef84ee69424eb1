"""Which account a call goes to, and what happens when the host cannot say."""

import json
import threading
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.core import serializers
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from reconcile import Account, DefinitionError, Done, InvalidInput, Provider
from reconcile.cases import grouping, held_accounts, wording
from reconcile.core import redaction, registry
from reconcile.engine import claims, redo
from reconcile.engine.batch import locked_batch
from reconcile.engine.capacity import pauses
from reconcile.models import AccountGate, Gate, Stage
from reconcile.models.cases import Case, Incident
from reconcile.providers import addresses
from reconcile.providers.direct import asking
from reconcile.worker import inline, tasks
from reconcile.worker.perform import perform
from reconcile.worker.runner import Runner
from tests.accounts import shop
from tests.accounts.bank import Bank
from tests.support import new_task, stage_of


def titles():
    return sorted(map(wording.incident_title, Incident.objects.filter(resolved_at=None)))


def test_each_tenants_calls_carry_its_own_key_and_no_key_is_kept(bank, clock):
    payment, remembered = shop.declare(bank.url), len(redaction._secrets)
    bank.expired.add("key-of-lapsed")
    records = [payment.start("k", tenant=tenant) for tenant in ("first", "second", "lapsed")]
    clock.settle(within=5)
    assert bank.ledger == [(record.tenant, stage_of(record).reference) for record in records[:2]]
    assert stage_of(records[0]).result["seen"].startswith(redaction.MASK)
    models = apps.get_app_config("reconcile").get_models()
    assert "key-of-" not in serializers.serialize("json", [row for m in models for row in m.objects.all()])
    assert len(redaction._secrets) == remembered
    assert "key-of" not in repr(shop.account("first"))


def test_one_tenants_secret_alters_nothing_that_is_stored_about_another(bank, clock):
    payment = shop.declare(bank.url, {"odd": {"secrets": ["shared-word"]}})
    records = [payment.start("k", tenant=tenant) for tenant in ("odd", "plain")]
    registry.handlers["payment@1/pay:bank"].send = lambda call: Done(details={"note": "shared-word"})
    clock.settle(within=1)
    assert ["shared-word" in stage_of(record).result["note"] for record in records] == [False, True]


def test_the_providers_own_credentials_never_go_beside_an_accounts_or_to_its_address():
    given = {
        "connected": Account("c", headers={"X-Account": "c"}),
        "keyed": Account("k", headers={"x-api-key": "theirs"}),
        "hosted": Account("h", base_url="https://theirs.example"),
    }
    own = {"headers": {"X-Api-Key": "ours-is-secret", "X-Version": "2"}, "auth": ("us", "our-password")}
    provider = Provider("p", "https://ours.example", dedupes_for=None, accounts=given.get, **own)
    connected, keyed, hosted = (provider.accounts_of(tenant)[0] for tenant in given)
    assert (connected.headers, connected.auth) == ({**own["headers"], "X-Account": "c"}, own["auth"])
    assert (keyed.headers, keyed.auth) == ({"X-Version": "2", "x-api-key": "theirs"}, None)
    assert (hosted.headers, hosted.auth) == ({"X-Version": "2"}, None)
    assert (keyed.base_url, hosted.base_url) == ("https://ours.example", "https://theirs.example")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"id": None}, "id is text"),
        ({"id": "a\nb"}, "printable"),
        ({"id": "a" * 201}, "up to 200"),
        ({"id": "a", "base_url": "file:///tmp/x"}, "http://"),
        ({"id": "a", "headers": {"Authorization": None}}, "key missing"),
    ],
)
def test_a_malformed_account_is_refused(arguments, says):
    with pytest.raises(DefinitionError, match=says):
        Account(**arguments)


def _raises():
    raise RuntimeError("The vault is sealed, and its password is hunter22.")


def _breaks_a_query():
    connection.cursor().execute("SELECT nothing FROM nowhere")


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (None, "Not sent: The tenant has no account at this provider."),
        (_raises, "Not sent: The accounts function failed: RuntimeError at accounts/test_accounts.py"),
        ({"id": ""}, "Not sent: The accounts function failed: An account needs an id"),
    ],
)
def test_work_whose_account_cannot_be_had_is_kept_and_held_and_then_goes_on_once(bank, clock, given, says):
    payment = shop.declare(
        bank.url, {"new": given}, attempts=2, stages=("pay", "again"), trip_after=3, cooldown=10
    )
    record, other = payment.start("k", tenant="new"), payment.start("k", tenant="well")
    clock.settle(within=1)
    assert (stage_of(record).state, stage_of(other).state) == ("ready", "done")
    assert stage_of(record).last_error.startswith(says)
    assert titles() == ["A tenant has no usable account: bank"]
    assert Case.objects.get().summary.startswith(says)
    del shop.tenants["new"]
    clock.sleep(11)
    clock.settle(within=1)
    assert set(record.stages.values_list("state", "account")) == {("done", "new")}
    assert (len(bank.paid("new")), titles()) == (2, [])


def test_a_query_that_fails_in_the_function_does_not_doom_the_callers_transaction(bank, db):
    record = shop.declare(bank.url, {"new": _breaks_a_query}).start("k", tenant="new")
    assert stage_of(record).account.startswith("?")


def test_a_function_that_reads_the_database_leaves_no_connection_open_during_the_call(bank, transactional_db):
    User.objects.create(username="key-of-stored")
    payment = shop.declare(bank.url, {"one": lambda: {"key": User.objects.get().username}})
    stage, open_meanwhile = registry.handlers["payment@1/pay:bank"], []
    send, stage.send = stage.send, lambda call: open_meanwhile.append(connection.connection) or send(call)
    assert payment.run("k", tenant="one").status == "done"
    assert (open_meanwhile, len(bank.paid("stored"))) == ([None], 1)


def test_a_function_that_outlasts_the_deadline_sends_nothing(bank, transactional_db):
    payment, answer = shop.declare(bank.url, deadline=0.2), threading.Event()
    record = payment.start("k", tenant="one")
    shop.tenants["one"] = lambda: answer.wait(60) and {}
    claimed, before = claims.claim_stage(stage_of(record).id), set(threading.enumerate())
    inline.report(inline.within_deadline(claimed))
    answer.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert (bank.requests, stage_of(record).state) == ([], "ready")


def test_a_live_account_is_not_called_outside_production(bank, transactional_db, configure):
    configure(ENVIRONMENT="staging")
    payment = shop.declare(bank.url, {"real": {"key": "key-of-real.sk_live_1"}, "said": {"live": True}})
    records = [payment.run("k", tenant=tenant, wait=0) for tenant in ("real", "said", "test")]
    assert [owner for owner, *_ in bank.requests] == ["test"]
    assert stage_of(records[0]).last_error == "Not sent: The account is live, and this is not production."


def test_a_stage_in_doubt_is_never_looked_up_in_its_tenants_new_account(bank, clock):
    payment = shop.declare(bank.url, {"one": {"id": "old"}})
    bank.mute.add("old")
    record = payment.start("k", tenant="one")
    inline.run_due(record.id)
    shop.tenants["one"] = {"id": "new"}
    clock.settle(within=10)
    assert (stage_of(record).state, Case.objects.open().get().reason) == ("unknown", "account_changed")
    assert (bank.asked("old"), bank.asked("new")) == (["POST"], [])

    shop.tenants["one"] = [{"id": "new"}, {"id": "old"}]
    later = payment.start("later", tenant="one")
    clock.sleep(60)
    clock.settle(within=1)
    assert (stage_of(record).state, Case.objects.open().count()) == ("done", 0)
    assert (bank.asked("old"), bank.paid("new")) == (["POST", "GET"], [stage_of(later).reference])


def test_only_work_that_never_reached_the_old_account_follows_its_tenant(bank, clock):
    payment = shop.declare(bank.url, {"one": {"id": "old"}}, stages=("pay", "again"))
    begun, refused = payment.start("begun", tenant="one"), payment.start("refused", tenant="one")
    inline.report(inline.within_deadline(claims.claim_stage(stage_of(begun).id)))
    bank.expired.add("key-of-old")
    inline.run_due(refused.id)
    shop.tenants["one"] = {"id": "new"}
    clock.settle(within=30)
    assert set(refused.stages.values_list("state", "account")) == {("done", "new")}
    second = stage_of(begun, "again")
    assert (second.state, second.account, second.concern) == ("ready", "old", "account_changed")
    assert len(bank.paid("new")) == 2


def test_after_a_restore_an_earlier_account_cannot_show_absent_what_may_have_moved(bank, clock):
    payment = shop.declare(bank.url, {"one": {"id": "old"}})
    record = payment.start("k", tenant="one")
    bank.ledger.append(("new", stage_of(record).reference))  # In the time that the restore lost.
    with locked_batch() as batch:
        redo.doubt_restored(batch, *batch.lock_stages([stage_of(record).id]), batch.time)
    shop.tenants["one"] = [{"id": "new"}, {"id": "old"}]
    clock.settle(within=10)
    assert (stage_of(record).state, stage_of(record).concern, bank.requests) == (
        "unknown",
        "account_changed",
        [],
    )


def test_work_from_before_accounts_were_declared_can_keep_the_default_account(bank, clock):
    ours = {"headers": {"Authorization": "Bearer key-of-platform"}}
    with registry.scratch():
        payment = shop.declare(bank.url, accounts=None, **ours)
        bank.mute.add("platform")
        doubted, waiting = payment.start("doubted", tenant="one"), payment.start("waiting", tenant="two")
        inline.run_due(doubted.id)

    def accounts(tenant):
        earlier = [registry.providers["bank"].default_account] if tenant == "one" else []
        return [shop.account(tenant), *earlier]

    shop.declare(bank.url, accounts=accounts, **ours)
    clock.settle(within=30)
    assert bank.ledger == [("platform", stage_of(doubted).reference), ("two", stage_of(waiting).reference)]
    assert (stage_of(doubted).state, stage_of(waiting).handler[-1]) == ("done", registry.FENCE)


def test_adopted_work_is_looked_up_only_in_the_account_that_it_was_sent_to(bank, clock):
    payment = shop.declare(bank.url, {"one": [{"id": "new"}, {"id": "old"}], "none": None})
    bank.ledger.append(("old", "ref-1"))
    record = payment.adopt("k", references={"pay": "ref-1"}, tenant="one", accounts={"bank": "old"})
    shop.tenants["one"].append({"id": "older"})
    lost = payment.adopt("l", references={"pay": "ref-2"}, tenant="one", accounts={"bank": "older"})
    shop.tenants["one"].pop()
    clock.settle(within=30)
    assert (stage_of(record).state, stage_of(lost).concern, bank.asked("new")) == (
        "done",
        "account_changed",
        [],
    )
    with pytest.raises(InvalidInput, match="gave no account for tenant 'none'"):
        payment.adopt("k", references={"pay": "ref-3"}, tenant="none")
    with pytest.raises(InvalidInput, match="providers that have accounts: bank"):
        payment.adopt("m", tenant="one", accounts={"bnak": "old"})


def test_a_customers_address_must_be_public(bank, clock):
    theirs = Bank()
    try:
        by_name = theirs.url.replace("127.0.0.1", "localhost")
        special = {"number": {"base_url": theirs.url}, "name": {"base_url": by_name}}
        special["beside"] = {"base_url": f"{bank.url}/admin"}  # A connection to it is open already.
        payment = shop.declare(bank.url, special, private_addresses=False)
        well, *records = (payment.start("k", tenant=tenant) for tenant in ("well", *special))
        clock.settle(within=1)
    finally:
        theirs.close()
    assert (theirs.requests, len(bank.requests), stage_of(well).state) == ([], 1, "done")
    assert {stage_of(record).last_error for record in records} == {
        "Not sent: The account's address is not a public one (private_addresses)."
    }


def test_which_addresses_are_public():
    private = [
        "10.1.2.3",
        "192.168.0.9",
        "100.64.0.1",
        "::1",
        "fd00::1",
        "::ffff:10.1.2.3",
        "64:ff9b::a01:203",
    ]
    assert not any(map(addresses.is_public, private))
    assert all(map(addresses.is_public, ["93.184.215.14", "2606:2800::1"]))


@pytest.mark.long
def test_many_accounts_that_fail_in_a_row_are_one_outage_of_the_provider(bank, clock):
    payment = shop.declare(bank.url, trip_after=4, dedupes_for=3600, attempts=20)
    bank.failing.update(map(str, range(12)))
    for tenant in range(12):
        payment.start("k", tenant=tenant)
    clock.settle(within=2)
    assert (titles(), len(bank.requests)) == (["Provider outage: bank"], 4)
    bank.failing.clear()
    clock.settle(within=600)
    assert (len(bank.ledger), bank.twice(), Gate.objects.get().opened_at) == (12, [], None)


@pytest.mark.long
def test_when_the_host_fails_for_every_tenant_nobody_is_paged_for_each(bank, clock, monkeypatch):
    monkeypatch.setattr(grouping, "MOST_ACCOUNTS", 2)
    payment = shop.declare(bank.url, dict.fromkeys("abcde", _raises), trip_after=1, cooldown=60)
    for tenant in "abcde":
        payment.start("k", tenant=tenant)
    clock.settle(within=2)
    assert (Incident.objects.count(), Case.objects.count()) == (3, 5)


def test_the_queries_for_telling_of_held_accounts_do_not_grow_with_their_number(db, monkeypatch):
    monkeypatch.setattr(grouping, "MOST_ACCOUNTS", 0)

    def queries_for(names):
        gates = (
            AccountGate(key=f"bank/{n}", provider="bank", account=n, trouble="key_refused") for n in names
        )
        AccountGate.objects.bulk_create(gates)
        with CaptureQueriesContext(connection) as made:
            held_accounts.tell(timezone.now())
        return len(made)

    queries_for("a")
    assert queries_for("bc") == queries_for("defghijklm")
    assert (Case.objects.count(), Incident.objects.count()) == (13, 1)


def test_a_short_throttle_is_no_incident_and_a_long_one_ends_by_itself(bank, clock):
    payment = shop.declare(bank.url)
    bank.throttled.update(brief=5, long=300)
    for tenant in bank.throttled:
        payment.start("k", tenant=tenant)
    clock.settle(within=2)
    assert titles() == ["An account is throttled: bank, account long"]
    payment.cancel("k", tenant="long")
    bank.throttled.clear()
    clock.settle(within=10)
    clock.sleep(400)
    clock.settle(within=1)
    assert (titles(), set(AccountGate.objects.values_list("trouble", flat=True))) == ([], {""})
    assert set(Stage.objects.values_list("lane", flat=True)) == {"interactive"}


def test_work_that_is_held_in_the_commit_that_ends_its_probe_goes_on(bank, clock):
    record = shop.declare(bank.url, stages=("pay", "again"), trip_after=1).start("k", tenant="one")
    bank.mute.add("one")
    inline.run_due(record.id)
    bank.mute.clear()
    runner, jobs = Runner("interactive"), []
    runner._pool = SimpleNamespace(run=jobs.append)
    for _ in range(8):
        if jobs:
            runner._finished(perform(jobs.pop()))
        else:
            clock.sleep(60)
        runner._collect()
        runner._start(runner._commit(stopping=False))
    assert (len(bank.paid("one")), stage_of(record, "again").state) == (2, "done")


@pytest.mark.postgres
def test_releasing_work_for_a_service_locks_the_gate_that_it_writes(bank, clock):
    shop.declare(bank.url)
    AccountGate.objects.create(key="bank/one", provider="bank", account="one", remote_at=clock.time() - 1)
    with CaptureQueriesContext(connection) as made:
        claims.release_for_services("bank", "interactive", 1)
    assert AccountGate.objects.get().remote_at is None
    assert any("reconcile_accountgate" in each["sql"] and "SKIP LOCKED" in each["sql"] for each in made)


def test_held_work_that_no_release_knows_any_more_gets_a_case(bank, clock):
    with registry.scratch():
        record = shop.declare(bank.url).start("k", tenant="one")
        pauses.pause("account", "bank/one")
        inline.run_due(record.id)
    assert stage_of(record).lane == "held"
    clock.sleep(3600)
    tasks.run([new_task("release_unserved"), new_task("flag_unserved")])
    assert (Case.objects.get().reason, AccountGate.objects.get().interactive_at) == ("no_worker", None)


def test_asking_outside_a_stage_needs_the_tenant(bank):
    shop.declare(bank.url)
    with asking(registry.providers["bank"], tenant="one") as call:
        assert json.loads(call.http.get("/payments?ref=x").text) == {"found": False}
    assert bank.asked("one") == ["GET"]
    with pytest.raises(Exception, match="name the tenant"), asking(registry.providers["bank"]):
        pass
