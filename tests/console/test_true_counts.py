"""What pages say of calls, workers, webhooks and links is true of each one that they count."""

from django.core.management import call_command
from django.urls import reverse

from reconcile import Account, Operation, Provider
from reconcile.core import registry
from reconcile.models.cases import Incident
from reconcile.providers.standard_webhooks import StandardWebhooks
from reconcile.worker import heartbeat
from tests.console.reading import text_at, told
from tests.console.world import _find, _send
from tests.webhooks.conftest import NEW, declare_with_webhook, post, read  # noqa: F401

MONEY = {"amount": 5, "currency": "USD", "to": "buyer"}


def _sales(world):
    options = {"dedupes_for": None, "lookup_lag": 0, "lookup_after": [0.01], "private_addresses": True}
    provider = Provider("shops", world.bank.url, accounts=lambda tenant: Account(tenant), **options)
    sale = Operation("sale", "payments")
    return sale, sale.stage(_send, name="sell", provider=provider)


def _lose_replies(world, account, operation, count):
    for key in range(count):
        account.script("drop_reply")
        record = operation.start(str(key), MONEY, "acme")
        world.settle()
    return record


def test_sweeps_from_cron_that_have_exited_are_not_workers_alive(world, client_of, monkeypatch):
    for pid in range(5):  # Cron starts a new process each minute.
        monkeypatch.setattr(heartbeat, "worker_name", lambda pid=pid: f"host:{pid}")
        call_command("reconcile", "sweep")
        world.clock.sleep(60)
    assert "Workers seen lately 10" in text_at(client_of("operator"), "")


def test_refusals_do_not_shorten_the_sends_in_a_row(world, client_of):
    for key in "abcde":
        world.bank.script("reject")
        world.payout.start(key, MONEY, "acme")
        world.settle()
    assert "bank Failing All 5 calls" in text_at(client_of("operator"), "providers/")
    world.unknown_payout()
    assert "bank Failing All 6 calls" in text_at(client_of("operator"), "providers/")


def test_one_accounts_four_lost_replies_are_not_one_in_a_row(world, client_of):
    _lose_replies(world, world.bank, _sales(world)[0], 4)
    assert "shops Failing All 4 calls" in text_at(client_of("operator"), "providers/")


def test_the_last_calls_did_not_fail_if_the_last_was_a_good_lookup(world, client_of):
    assert _lose_replies(world, world.payments, world.charge, 3).states() == {"charge": "done"}
    assert "in doubt, with no good send since." in text_at(client_of("outsider"), "providers/")


def test_an_accounts_calls_are_not_in_a_row_with_good_lookups_between(world, client_of):
    sale, stage = _sales(world)
    stage.lookup(_find)
    assert _lose_replies(world, world.bank, sale, 3).states() == {"sell": "done"}
    assert "and no good send since: at least 3." in text_at(client_of("operator"), "providers/")


def test_an_event_that_was_read_at_last_is_not_said_to_have_changed_nothing(
    world,
    client_of,
    new_account,
    post,  # noqa: F811
):
    record = declare_with_webhook(new_account(deliver_after=None).url).start("k")
    world.settle()
    stage, provider = record.stages.get(), registry.providers["notice"]
    event = {"id": stage.provider_ref, "ref": stage.reference, "status": "delivered"}
    provider.webhook = StandardWebhooks([NEW], lambda payload: payload["bug"])
    assert (stage.state, post("e-1", **event).status_code) == ("accepted", 422)
    provider.webhook = StandardWebhooks([NEW], read)
    assert post("e-1", **event).status_code == 200
    world.settle()
    assert record.stages.get().state == "done"
    assert "No unmatched webhooks" in text_at(client_of("operator"), "providers/webhooks/")


def test_a_healthy_account_that_was_sought_is_not_said_to_be_in_trouble(world, client_of):
    _sales(world)[0].start("k", {}, "globex")
    world.settle()
    page = text_at(client_of("operator"), "providers/?account=globex")
    assert "globex No outage of its own" in page
    assert "Those that are paused" not in page


def test_an_incidents_link_is_not_said_to_lead_to_each_operation(world, client_of):
    world.exhausted(["a", "b"])
    link = reverse("reconcile:incident", args=[Incident.objects.get().id])
    assert (
        "The linked page is about it"
        in client_of("operator").get("/ops/search/suggestions/", {"q": link}).text
    )


def test_a_link_that_the_header_opens_is_not_said_to_match_nothing(world, client_of):
    link, client = reverse("reconcile:case", args=[world.finding().id]), client_of("operator")
    assert client.get("/ops/search/", {"q": link}).url == link
    assert client.get("/ops/search/", {"q": link, "list": 1}).url == link


def test_a_renamed_team_keeps_its_settled_unknowns(world, client_of, monkeypatch):
    _lose_replies(world, world.payments, world.charge, 1)
    for operation in registry.definitions():  # The release that a rename asks for first.
        if operation.team == "payments":
            monkeypatch.setattr(operation, "team", "billing")
    client = client_of("on-call")
    assert "By themselves 1" in text_at(client, "trends/?team=payments")
    assert told(client, f"teams/{world.team.id}/", do="rename", name="money") == "The team is renamed."
    assert "By themselves 1" in text_at(client, "trends/?team=money")
