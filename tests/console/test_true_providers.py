"""What pages say of providers, accounts and shifts follows how they are now."""

from datetime import time

import pytest

from reconcile import Done, Operation, Provider
from reconcile.cases import controls, rotations
from reconcile.core import registry
from reconcile.engine import claims
from reconcile.errors import Refused
from reconcile.models import Gate, Stage
from reconcile.models.cases import Case, Incident
from reconcile.proposals import closing
from reconcile.worker import sweep
from tests.accounts import shop
from tests.accounts.conftest import bank  # noqa: F401
from tests.cases.conftest import staff  # noqa: F401
from tests.console.reading import text_at
from tests.console.world import _send


def _sales(account, **options):
    provider = Provider("shops", account.url, dedupes_for=None, **options)
    sale = Operation("sale", "payments")
    sale.stage(_send, name="sell", provider=provider)
    return sale


def test_a_providers_promises_are_not_rounded(world, client_of):
    provider = Provider("shops", world.bank.url, dedupes_for=5400, lookup_lag=90)
    Operation("sale", "payments").stage(lambda call: Done(), name="sell", provider=provider)
    assert "Deduplicates For 90 min Proves absence After 90 s" in text_at(client_of("operator"), "providers/")


def test_a_stage_that_a_live_worker_knows_is_not_said_to_have_none(world, client_of):
    world.receipt.start("R-1", {}, "acme")
    world.clock.sleep(3600)
    sweep.flag_unserved()
    controls.pause(world.users["operator"], "provider", "mailer")
    world.at_work()
    world.settle()
    assert Case.objects.get().resolution == "cleared"
    assert "No worker was found for this stage" not in text_at(client_of("operator"), "providers/")


@pytest.mark.parametrize("then", ["claim", "sweep"])
def test_a_paused_accounts_work_is_not_said_to_have_no_worker(world, bank, then):  # noqa: F811
    registry.providers.pop("bank")
    stage = shop.declare(bank.url).start("a", tenant="acme").stages.get()
    world.clock.sleep(3600)
    sweep.flag_unserved()
    controls.pause(world.users["operator"], "account", "bank/acme")
    world.at_work()
    claims.claim_stage(stage.id)
    assert (Stage.objects.get().lane, Case.objects.get().resolution) == ("held", "")
    claims.claim_stage(stage.id) if then == "claim" else sweep.clear_served(world.now())
    assert Case.objects.get().resolution == "cleared"


def test_an_outage_is_not_blamed_on_credentials_that_work_again(world, client_of):
    sale = _sales(world.bank, trip_after=1, cooldown=5, attempts=100, backoff=0.01)
    world.bank.script("fail", status=401, times=None)
    sale.start("a", {}, "acme")
    world.clock.settle(within=3)
    world.bank.clear_script()
    world.bank.script("fail", status=503, times=None)
    sale.start("b", {}, "acme")
    world.clock.settle(within=120)
    gate = Gate.objects.get(provider="shops")
    assert gate.opened_at and not gate.key_refused_at
    page = text_at(client_of("operator"), f"incidents/{Incident.objects.get().id}/")
    assert "provider kept failing" in page and "check the provider's credentials" not in page


def test_an_account_has_an_open_case_whenever_it_has_held_work(
    world,
    bank,  # noqa: F811
    django_capture_on_commit_callbacks,
):
    registry.providers.pop("bank")
    bank.expired.add("key-of-acme")
    sale, operator = shop.declare(bank.url, trip_after=1, cooldown=600), world.users["operator"]
    record = sale.start("k", tenant="acme")
    world.clock.settle(within=1)
    with pytest.raises(Refused, match="cause is still there"):
        closing.close_cases(operator, Case.objects.get(), "I have asked them for a key.")

    controls.cancel(operator, record, "They have left.")
    world.clock.settle(within=1800)
    with django_capture_on_commit_callbacks(execute=True):
        closing.close_cases(operator, Case.objects.get(), "They have left.")

    sale.start("later", tenant="acme")
    world.clock.settle(within=1800)
    assert Case.objects.open().get().reason == "key_refused"


def test_a_late_shift_does_not_begin_whenever_the_page_is_loaded(world, client_of):
    people = [world.users["on-call"], world.users["operator"]]
    turns = {"time_zone": "UTC", "first_day": world.now().date(), "changes_at": time(0)}
    rotations.save(people[0], world.team, people, **turns)
    world.clock.sleep(9 * 86_400)
    page = text_at(client_of("read-only"), f"teams/{world.team.id}/")
    assert "Next is operator. " in page
    assert "operator Due" in text_at(client_of("read-only"), "teams/")
