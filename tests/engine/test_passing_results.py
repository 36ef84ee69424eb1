"""What is hidden for storage reaches later steps as the provider gave it, or not at all."""

import pytest

from reconcile import Accepted, Done, Operation, Provider
from reconcile.core import redaction
from reconcile.models import Evidence, Stage
from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.events import Event
from reconcile.webhooks import storing
from tests.support import stage_of

SECRET = "only-for-this-test"
DETAILS = {"link": f"https://files.example/a?token={SECRET}", SECRET: [{"in": SECRET}, 1, None], "plain": "x"}


@pytest.fixture
def export(clock, monkeypatch, new_account):
    """The first stage gives `outcome`. The second mails its link."""
    monkeypatch.setattr(redaction, "_secrets", [])

    def declare(outcome, **options):
        operation, account, seen = Operation("delivery"), new_account(), []
        files = Provider("files", dedupes_for=None, **{"secrets": [SECRET], **options})
        upload = operation.stage(lambda call: outcome, name="upload", provider=files)

        @operation.stage(provider=Provider("post", account.url, dedupes_for=None), after="upload")
        def mail(call):
            seen.append(call.results["upload"])
            call.http.post("/messages", json={"ref": call.reference, "link": call.results["upload"]["link"]})
            return Done()

        return operation, upload, account, seen

    return declare


def stored():
    return str([list(model.objects.values()) for model in (Stage, Evidence, WebhookEvent)])


def mailed(account):
    return [effect["body"]["link"] for effect in account.effects()]


def test_an_accounts_name_is_no_secret(export, clock):
    link = "https://acme-books.files.example/a"
    operation, _, account, _ = export(Done(details={"link": link}), auth=("acme-books", "a-dummy-password"))
    record = operation.start("k")
    clock.settle()
    assert mailed(account) == [stage_of(record).result["link"]] == [link]


@pytest.mark.parametrize("by_webhook", [False, True])
def test_a_result_with_a_secret_is_stored_without_it_and_passed_on_whole(by_webhook, export, clock):
    operation, _, account, seen = export(Accepted() if by_webhook else Done(details=DETAILS))
    record = operation.start("k")
    clock.settle(within=60)
    if by_webhook:
        storing.store("files", [Event("e1", "", Done(details=DETAILS), stage_of(record).reference)])
        clock.settle(within=60)
    assert (seen, mailed(account)) == ([DETAILS], [DETAILS["link"]])
    assert SECRET not in stored()


@pytest.mark.parametrize("by_webhook", [False, True])
@pytest.mark.parametrize(
    "their_id", [f"{SECRET}/7", "x" * 300, f"{'x' * 190}{SECRET}"], ids=["secret", "long", "both"]
)
def test_an_id_reaches_the_lookup_whole(their_id, by_webhook, export, clock):
    named, asked = Accepted(provider_ref=their_id), []
    operation, upload, _, _ = export(Accepted() if by_webhook else named, lookup_after=[600])
    upload.lookup(lambda call: asked.append(call.provider_ref) or Accepted())
    record = operation.start("k")
    clock.settle(within=60)
    if by_webhook:
        storing.store("files", [Event("e1", "", named, stage_of(record).reference)])
    clock.settle(within=600)
    assert asked == [their_id]
    assert SECRET not in stored()


def test_what_held_a_secret_that_was_replaced_is_left_out_so_nothing_altered_is_sent(export, clock):
    operation, _, account, seen = export(Accepted(details=DETAILS))
    record = operation.start("k")
    clock.settle(within=60)
    redaction._secrets[:] = ["the-next-dummy-secret"]
    storing.store("files", [Event("e1", "", Done(), stage_of(record).reference)])
    clock.settle()
    assert (seen[0], account.effects()) == ({"plain": "x"}, [])
    assert stage_of(record, "mail").cases.count() == 1
