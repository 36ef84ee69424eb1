"""What the merchant is told of an export that does not end well, and how they get another."""

import re

import pytest
from django.contrib.auth.models import User
from django.urls import reverse
from django.utils import timezone

from operations.export import files
from operations.export.models import Export
from operations.export.stages import export
from operations.providers import mail
from reconcile import Rejected
from reconcile.access import roles
from reconcile.cases import controls
from reconcile.errors import Refused
from reconcile.proposals import closing, proposing
from reconcile.retention import erasure
from tests.console.reading import keys_in, text_of
from tests.operations.shops import approve_redo, client_of, rows_of, stored
from tests.support import stage_of


@pytest.fixture
def operator(db):
    return roles.give(User.objects.create_user("operator"), "operator")


def said(shop):
    return text_of(shop.client.get(reverse("operations:exports")))


def export_again(shop, page):
    """Presses the button twice."""
    form = page[: page.index("Export again")].rpartition("<form")[2]
    before = Export.objects.count()
    for _ in range(2):
        reply = shop.client.post(
            reverse("operations:exports"), dict(re.findall(r'name="(\w+)"\s+value="(.*?)"', form))
        )
        assert reply.status_code == 302
    new, *_repeats, old = Export.objects.all()
    assert (Export.objects.count(), new.filters) == (before + 1, old.filters)
    return new.key


@pytest.mark.parametrize(("ending", "word"), [("cancel", "Cancelled"), ("close", "Stopped")])
def test_an_export_with_a_wrong_file_that_is_given_up_says_so_and_offers_another(
    ending, word, shop, operator, clock
):
    record = shop.ask(status="paid", to="2026-03-07")
    files.Content("globex", {}, 1).store_as(files.name_of("acme", stage_of(record, "file").reference))
    clock.settle(within=600)
    assert "you need not ask again" in said(shop) and "Export again" not in said(shop)
    if ending == "cancel":
        controls.cancel(operator, record, "Wrong file.")
        assert keys_in(client_of(operator).get("/ops/operations/?view=cancelled")) == ["E-1"]
    else:
        closing.close_cases(operator, record.cases.all(), "Left.")
    assert f"E-1 {word} Export again" in said(shop) and "need not ask" not in said(shop)
    link = shop.client.get(shop.link())
    assert link.status_code == 410 and "It has ended" in link.text
    key = export_again(shop, link.text)
    clock.settle(within=600)
    assert len(rows_of(shop.download(key))) == 5


def test_a_ruling_on_a_wrong_file_is_not_asked_for_an_id_that_would_not_help(shop, operator, clock):
    stage = stage_of(shop.ask(), "file")
    files.Content("globex", {}, 1).store_as(files.name_of("acme", stage.reference))
    clock.settle(within=600)
    with pytest.raises(Refused, match=r"cannot overrule that.*or redo it\.$"):
        proposing.propose(operator, stage, "record", {"outcome": "done", "provider_ref": "F-1"}, "Seen.")


def test_an_export_can_be_asked_for_again_after_its_repeat_has_ended_too(shop, operator):
    controls.cancel(operator, shop.ask(), "Not now.")
    link = shop.link()
    key = export_again(shop, shop.client.get(link).text)
    controls.cancel(operator, export.get(key, "acme"), "Not now.")
    assert export_again(shop, shop.client.get(link).text) != key


def test_an_export_that_failed_is_not_said_to_be_cancelled_once_it_is_purged(
    shop, operator, clock, monkeypatch
):
    monkeypatch.setattr(files, "write", lambda call: Rejected("The bucket is closed."))
    record = shop.ask()
    clock.settle(within=600)
    closing.close_cases(operator, record.cases.all(), "Left.")
    assert erasure.purge(erasure.finished(), [record.id]) == 1
    assert "E-1 Stopped" in said(shop)


def test_a_stage_names_the_stages_that_it_waits_for_in_a_sentence(shop, operator):
    page = text_of(client_of(operator).get(f"/ops/operations/{shop.ask().id}/"))
    assert "waits until file is done." in page and "waits until file and completion are done." in page


def test_a_link_that_runs_out_while_its_mail_is_in_doubt_has_expired(shop, connect, clock):
    connect(mail, "neither").script("drop_reply")
    shop.ask()
    clock.settle(within=600)
    assert "still confirming the email" in said(shop)
    Export.objects.update(link_expires_at=timezone.now())
    assert "E-1 Expired Export again" in said(shop) and "Its link has run out." in said(shop)
    export_again(shop, shop.page())


@pytest.mark.parametrize(
    ("kind", "fault", "sentence"),
    [
        ("both", "reject", "The email about it was not delivered."),
        ("looks_up", "drop_request", "The email about it was not delivered."),
        ("neither", "drop_reply", "We could not confirm that the email"),
    ],
)
def test_the_file_is_ready_though_its_mail_did_not_go_or_was_cancelled(
    kind, fault, sentence, shop, connect, operator, clock
):
    connect(mail, kind).script(fault)
    record = shop.ask()
    clock.settle(within=600)
    assert (sentence in said(shop)) == ("E-1 Ready Download" in said(shop)) == (fault != "drop_reply")
    controls.cancel(operator, record, "No such address.")
    assert "E-1 Ready Download" in said(shop) and sentence in said(shop) and "confirming" not in said(shop)
    assert len(rows_of(shop.download())) == 12


def test_a_finished_file_that_is_lost_gets_a_case_and_an_ordinary_redo(shop, account, clock):
    record = shop.ask()
    clock.settle()
    stored()[0].unlink()
    assert shop.client.get(shop.link()).status_code == 503
    clock.settle(within=600)
    case = record.cases.open().get()
    assert (case.stage_name, case.state) == ("file", "missing")
    assert "E-1 Processing" in said(shop) and "It is in our team’s queue" in said(shop)

    assert approve_redo(record.stages.filter(name="file")).risk == "safe"
    clock.settle(within=600)
    assert "E-1 Ready" in said(shop) and len(rows_of(shop.download())) == 12
    assert (record.cases.open().count(), len(account.effects())) == (0, 1)
