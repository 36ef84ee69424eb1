"""What a host may get wrong or change while work is under way."""

from contextlib import closing

import pytest
import stripe
from django.contrib.auth.models import User
from django.utils import timezone

from reconcile import Account, DefinitionError, Done, InvalidInput, Operation, Provider, Rejected
from reconcile.access import roles
from reconcile.engine import redo
from reconcile.models import AccountTenant, Evidence, Stage
from reconcile.models.cases import Case
from reconcile.proposals import approvals, proposing, timers
from reconcile.statements.finder import Scope
from reconcile.worker import inline, tasks
from tests.accounts import shop
from tests.accounts.bank import Bank
from tests.support import stage_of


@pytest.fixture
def other():
    with closing(Bank()) as running:
        yield running


def lose_the_reply_and_move(bank, other, **options):
    payment = shop.declare("http://127.0.0.1:1", {"one": {"base_url": bank.url}}, **options)
    bank.mute.add("one")
    record = payment.start("k", tenant="one")
    inline.run_due(record.id)
    shop.tenants["one"] = {"base_url": other.url}
    return record


@pytest.mark.parametrize("dedupes_for", [None, 86_400])
def test_a_new_address_neither_shows_absent_nor_repeats_what_went_to_the_old(bank, other, clock, dedupes_for):
    record = lose_the_reply_and_move(bank, other, dedupes_for=dedupes_for)
    clock.settle(within=30)
    assert (stage_of(record).state, other.ledger, Case.objects.open().count()) == ("unknown", [], 1)

    shop.tenants["one"] = [{"id": "one", "base_url": server.url} for server in (other, bank)]
    bank.mute.clear()
    redo.look_up_now([stage_of(record).id])
    clock.settle(within=100)
    assert (stage_of(record).state, other.ledger) == ("done", [])


def test_what_a_new_address_has_is_believed(bank, other, clock):
    record = lose_the_reply_and_move(bank, other)
    other.ledger = bank.ledger
    clock.settle(within=30)
    assert stage_of(record).state == "done"


def test_work_that_never_arrived_goes_to_a_mended_address(bank, refusal, clock):
    payment = shop.declare("http://127.0.0.1:1", {"one": {"base_url": refusal}}, stages=("pay", "again"))
    record = payment.start("k", tenant="one")
    inline.run_due(record.id)
    shop.tenants["one"] = {"base_url": bank.url}
    clock.settle(within=30)
    assert (set(record.states().values()), len(bank.ledger)) == ({"done"}, 2)


def test_once_a_person_rules_it_absent_the_redo_goes_to_the_new_address(bank, other, clock):
    record = lose_the_reply_and_move(bank, other)
    clock.settle(within=30)
    asker, approver = (roles.give(User.objects.create_user(name), "operator", "approver") for name in "ab")
    for action, params in [("record", {"outcome": "absent"}), ("redo", None)]:
        proposal = proposing.propose(asker, [stage_of(record).id], action, params, "The old host has none.")
        approvals.approve(approver, proposal)
        clock.settle(within=30)
    assert (stage_of(record).state, len(other.ledger)) == ("done", 1)


def test_a_key_for_an_sdk_is_redacted_and_is_not_used_outside_production_if_live(bank, clock):
    keys = {"test": "sk_test_of_a_tenant", "real": "sk_live_of_a_tenant"}
    cards = Provider(
        "cards",
        dedupes_for=None,
        accounts=lambda tenant: Account(tenant, options={"key": keys[tenant]}),
        errors={stripe.AuthenticationError: Rejected},
    )
    sale = Operation("sale")

    @sale.stage(provider=cards)
    def charge(call):
        key = call.account.options["key"]
        sdk = stripe.StripeClient(key, base_addresses={"api": bank.url}, max_network_retries=0)
        call.permit()
        try:
            return Done(provider_ref=sdk.v1.payment_intents.create({"amount": 1, "currency": "eur"}).id)
        except Exception:
            return Rejected(f"It would not take {key}.")

    for tenant in keys:
        sale.start("k", tenant=tenant)
    clock.settle(within=1)
    assert [owner for owner, *_ in bank.requests] == [keys["test"]]
    assert "of_a_tenant" not in f"{list(Evidence.objects.values())} {list(Stage.objects.values())}"


def test_an_account_with_a_key_for_an_sdk_is_not_looked_up_with_the_providers_key():
    account = Account("a", options={"key": "theirs"})
    provider = Provider("p", dedupes_for=None, headers={"X-Key": "our-key"}, accounts=lambda _: account)
    assert provider.accounts_of("a")[0].headers == {}


@pytest.mark.parametrize(
    "own", [{"auth": ("key", "")}, {"base_url": "https://theirs.example"}, {"options": {"key": "k"}}]
)
def test_an_account_with_anything_of_its_own_needs_an_id(own):
    with pytest.raises(DefinitionError, match="needs an id"):
        Provider("p", dedupes_for=None, accounts=lambda _: Account("", **own)).accounts_of("a")


def test_work_cannot_be_adopted_into_another_tenants_account(bank, db):
    with pytest.raises(InvalidInput, match="does not give tenant 'one' the account 'two'"):
        shop.declare(bank.url).adopt("k", references={"pay": "r"}, tenant="one", accounts={"bank": "two"})
    assert not AccountTenant.objects.exists()


def test_an_uploaded_statement_must_say_whose_it_is(bank, db):
    payment = shop.declare(bank.url)
    for tenant in ("one", "two"):
        payment.start("k", tenant=tenant)
    with pytest.raises(InvalidInput, match="Name the tenant"):
        Scope("bank").checked()
    assert Scope("bank", "one").checked().stages().count() == 1


@pytest.mark.sqlite
def test_the_sweep_reads_only_the_cases_that_offer_a_redo(db):
    assert "reconcile_case_action" in timers.expired_offers(timezone.now()).explain()


def test_settling_work_whose_account_has_changed_does_not_sweep_each_minute(bank, clock, monkeypatch):
    record, sweeps = shop.declare(bank.url, accounts=None).start("k"), []
    Stage.objects.update(account="earlier")
    monkeypatch.setattr(tasks, "run", lambda: sweeps.append(1))
    clock.settle(within=3600, only=record)
    assert (stage_of(record).concern, bank.requests) == ("account_changed", [])
    assert len(sweeps) < 10
