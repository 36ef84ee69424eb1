"""What a merchant, or the demo's visitor, reads of work that has ended oddly."""

from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from operations.campaign import sending
from operations.campaign.stages import campaign as notices
from operations.export import links
from operations.export.models import Export
from operations.export.stages import export
from reconcile.cases import controls
from reconcile.engine import claims, results
from reconcile.proposals import closing
from reconcile.retention import erasure
from reconcile.site.demo.faults import effects_of
from reconcile.worker import perform
from tests.cases.conftest import person
from tests.console.reading import text_of
from tests.operations.refunds import new_payment
from tests.operations.shops import approve_redo, look_again, stored
from tests.operations.test_campaign import PEOPLE, launch, press
from tests.support import stage_of
from tests.test_translations import APPS, messages, path_of


@pytest.mark.parametrize("is_cancelled", [True, False])
def test_pause_from_a_stale_tab_leaves_no_pause_on_a_campaign_that_is_over(shop, clock, is_cancelled):
    campaign = launch(shop, PEOPLE[:1])
    if is_cancelled:
        press(shop, campaign, "cancel")
    clock.settle()
    press(shop, campaign, "pause")
    assert not notices.is_paused(campaign.batch)


def test_a_cancel_that_was_cut_short_can_be_given_again(shop, monkeypatch):
    campaign = launch(shop, PEOPLE[:1])
    with monkeypatch.context() as patch:
        patch.setattr(type(notices), "cancel_batch", lambda *args, **options: None)
        page = text_of(press(shop, campaign, "cancel"))
    assert "Paused Cancel the rest…" in page
    assert "Sale Cancelled" in text_of(press(shop, campaign, "cancel"))
    assert not notices.is_paused(campaign.batch)


def test_an_abandoned_notice_counts_by_whether_it_went_out(shop, account, clock):
    campaign = launch(shop, PEOPLE[:2])
    early, late = notices.records()
    notices.abandon(early.key, "acme")
    clock.settle()
    assert sending.progress(campaign) == sending.Progress(2, 1, 0, 1, paused=False)
    notices.abandon(late.key, "acme")
    clock.settle(within=600)
    assert len(account.effects()) == 1
    assert sending.progress(campaign) == sending.Progress(2, 1, 0, 1, paused=False)
    again = (shop.merchant, "again", campaign.subject, campaign.text)
    reached = account.effects()[0]["body"]["to"]
    assert all(sending.sent_lately(*again, [to]) == (to == reached) for to in PEOPLE[:2])


def test_a_link_that_was_never_opened_has_not_run_out(shop, clock):
    record = shop.ask()
    for name in ("file", "completion"):
        results.report(perform.perform(claims.claim_stage(stage_of(record, name).id)))
    export.cancel("E-1", "acme")
    clock.settle(within=600)
    closing.close_cases(person("ann", "operator"), record.cases.open(), "Left.")
    assert erasure.purge(erasure.finished(), [record.id]) == 1
    assert "It has ended" in shop.page() and "run out" not in shop.page()


def test_a_link_that_has_run_out_is_not_said_to_be_open(shop, clock):
    record = shop.ask()
    clock.settle()
    Export.objects.update(link_expires_at=timezone.now() - timedelta(days=1))
    stored()[0].unlink()
    look_again(record)
    clock.settle(within=600)
    with pytest.raises(links.WrongBytes) as error:
        links.check(Export.objects.get())
    assert stage_of(record, "download").evidence.filter(kind="unknown").last().reason == str(error.value)


def test_a_payment_makes_no_claim_about_refunds_that_were_made_elsewhere(shop):
    page = text_of(shop.client.get(reverse("operations:payment", args=[new_payment().pk])))
    assert "There are no refunds to show." in page


def test_the_demo_counts_the_messages_of_earlier_references_and_of_no_other_export(shop, account, clock):
    record, _other = shop.ask(), shop.ask("E-2")
    clock.settle()
    first = stage_of(record, "notify")
    account.set_status(first.provider_ref, "failed")
    look_again(record)
    clock.settle(within=600)
    approve_redo(record.stages.filter(name="notify"))
    clock.settle(within=600)
    second = stage_of(record, "notify")
    assert second.reference != first.reference
    assert (effects_of(second, account.effects()), len(account.effects())) == (2, 3)


def test_a_merchant_cannot_lift_an_operators_pause(shop, account, clock):
    campaign = launch(shop, PEOPLE[:1])
    assert "Paused Resume" in text_of(press(shop, campaign, "pause"))
    ann, batch = person("ann", "on-call", "approver"), ("batch", f"campaign/{campaign.batch}")
    controls.resume(ann, *batch)
    controls.pause(ann, *batch)
    for action in ("resume", "pause", "resume"):
        page = text_of(press(shop, campaign, action))
        assert "Paused Our team paused it" in page and "Resume" not in page
    clock.settle(within=30)
    assert "Sale Cancelled" in text_of(press(shop, campaign, "cancel"))
    clock.settle(within=30)
    assert not account.effects()


def test_a_link_that_has_run_out_is_not_promised_to_work_once_its_file_is_repaired(shop, clock):
    record = shop.ask()
    clock.settle()
    stored()[0].unlink()
    look_again(record)
    clock.settle(within=600)
    Export.objects.update(link_expires_at=timezone.now() - timedelta(days=1))
    assert "This link has expired" in shop.client.get(shop.link()).text
    assert "need not ask again" not in shop.page()


def test_the_consoles_chinese_does_not_replace_that_of_the_merchants_pages():
    """Django merges the catalogues, and the first app's translation wins."""
    console, own = (messages(path_of(app, "zh-hans")) for app in APPS)
    assert [key for key in own.keys() & console.keys() if own[key].string != console[key].string] == []
