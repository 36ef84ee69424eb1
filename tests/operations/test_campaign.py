from collections import Counter

import pytest
from django.urls import reverse

from operations.campaign import sending
from operations.campaign.models import Campaign
from operations.campaign.stages import campaign as operation
from operations.providers import mail
from reconcile import LimitExceeded
from reconcile.errors import Refused
from reconcile.models import Evidence, Stage
from reconcile.models.cases import Case
from reconcile.proposals import closing
from reconcile.worker import inline
from tests.cases.conftest import person
from tests.console.reading import text_of
from tests.operations.shops import Shop, approve_redo

PEOPLE = [f"buyer-{number}@example.com" for number in range(10)]


@pytest.fixture
def shop(clock, account):
    return Shop(size=0)


def launch(shop, people=PEOPLE):
    return sending.launch(shop.merchant, "spring", "Sale", "It starts on Monday.", people)


def post(shop, recipients, **fields):
    form = {"key": "C-1", "merchant": "acme", "subject": "Sale", "text": "<b>Now</b>", **fields}
    return shop.client.post(reverse("operations:campaigns"), {**form, "recipients": recipients})


def press(shop, campaign, action, reason="Wrong date."):
    form = {"action": action, "reason": reason}
    return shop.client.post(reverse("operations:campaign", args=[campaign.pk]), form, follow=True)


def received(account):
    return Counter(each["body"]["to"] for each in account.effects())


def test_ext_4_each_recipient_gets_one_notice_through_the_bulk_lane(shop, account, clock):
    text = "a@example.com, b@example.com;\r\n\r\n A@Example.com\tc@example.com\n"
    page = post(shop, text).url
    assert post(shop, text).url == page
    assert "Processing" in shop.client.get(page).text
    clock.settle()
    assert received(account) == {"a@example.com": 1, "b@example.com": 1, "c@example.com": 1}
    assert {(each.lane, each.tenant, "@" in each.key) for each in operation.records()} == {
        ("bulk", "acme", False)
    }
    assert sending.progress(Campaign.objects.get()) == sending.Progress(3, 3, 0, 0, paused=False)
    assert all(each in shop.client.get(page).text for each in ("Finished", "&lt;b&gt;Now"))


def test_a_retried_campaign_sends_only_what_was_not_sent(shop, account, clock):
    account.script("reject", match=PEOPLE[3])
    account.script("drop_reply", match=PEOPLE[4])
    campaign = launch(shop, PEOPLE[:8])
    clock.settle(within=600)
    assert sending.progress(campaign) == sending.Progress(8, 7, 1, 0, paused=False)
    before = len(account.requests())

    campaign = launch(shop)
    approve_redo(Stage.objects.filter(operation__batch=campaign.batch))
    clock.settle(within=600)
    assert sum(each["method"] == "POST" for each in account.requests()[before:]) == 3
    assert received(account) == Counter(PEOPLE)
    assert sending.progress(campaign) == sending.Progress(10, 10, 0, 0, paused=False)


def test_a_paused_campaign_sends_nothing_until_resumed_and_holds_no_other_back(shop, account, clock):
    campaign = launch(shop)
    assert "Paused" in press(shop, campaign, "pause").text
    sending.launch(shop.merchant, "other", "News", "Hello.", ["other@example.com"])
    listing = text_of(shop.client.get(reverse("operations:campaigns")))
    assert "Sale Paused" in listing and "News Paused" not in listing
    clock.settle(within=30)
    assert received(account) == {"other@example.com": 1}
    press(shop, campaign, "resume")
    clock.settle()
    assert received(account) == Counter([*PEOPLE, "other@example.com"])


def test_a_cancelled_campaign_sends_no_more_and_still_settles_what_was_in_doubt(shop, account, clock):
    account.script("drop_reply")
    campaign = launch(shop, PEOPLE[:9])
    inline.run_due(operation.records().earliest("id").id)
    press(shop, campaign, "cancel")
    press(shop, campaign, "resume")
    launch(shop)
    clock.settle()
    assert received(account) == {PEOPLE[0]: 1}
    assert sending.progress(campaign) == sending.Progress(9, 1, 0, 8, paused=False)


def test_a_refused_notice_of_a_cancelled_campaign_cannot_be_redone(shop, account, clock, configure, command):
    account.script("reject")
    campaign = launch(shop, PEOPLE[:2])
    refused = operation.records().earliest("id")
    inline.run_due(refused.id)
    assert sending.progress(campaign).undelivered == 1
    press(shop, campaign, "cancel")
    with pytest.raises(Refused, match="can be redone"):
        approve_redo(refused.stages.all())
    clock.settle()
    assert not received(account)
    assert sending.progress(campaign) == sending.Progress(2, 0, 1, 1, paused=False)
    configure(RETENTION={"ERASE_AFTER": 86_400, "PURGE_AFTER": 86_400})
    clock.sleep(3 * 86_400)
    command("prune")
    assert not Evidence.objects.filter(stage__operation=refused).exists()
    assert sending.progress(campaign) == sending.Progress(2, 0, 1, 1, paused=False)


def test_cancelling_the_rest_needs_a_reason_which_is_kept(shop):
    campaign = launch(shop, PEOPLE[:1])
    assert "Nothing was cancelled" in press(shop, campaign, "cancel", " ").text
    assert sending.progress(campaign).processing == 1
    press(shop, campaign, "cancel")
    assert Evidence.objects.filter(reason="Wrong date.", actor="acme-user").exists()


def test_recipients_are_read_as_a_mail_program_copies_them_and_a_line_break_counts_once(shop, account, clock):
    pasted = 'Jo Smith <jo@example.com>, "Lee, Al" <AL@example.com>; 张伟<wei@example.com>\r\n'
    pasted += "a@example.com Jo Q. O'Neil (Sales) <b@example.com> <jo@example.com>"
    assert post(shop, pasted, text="x\r\n" * 999 + "xx").status_code == 302
    clock.settle()
    assert received(account) == {f"{name}@example.com": 1 for name in ("jo", "al", "wei", "a", "b")}


def test_cap_3_fan_out_is_capped_by_name_also_across_retries(shop, set_options):
    set_options(CAMPAIGN_MAX_RECIPIENTS=5)
    assert "at most 5 recipients (CAMPAIGN_MAX_RECIPIENTS)" in post(shop, " ".join(PEOPLE[:6])).text
    with pytest.raises(LimitExceeded):
        launch(shop, (f"{number}@example.com" for number in range(10**12)))
    assert not Campaign.objects.exists()
    launch(shop, PEOPLE[:5])
    with pytest.raises(LimitExceeded):
        launch(shop, PEOPLE[5:6])
    assert operation.records().count() == Campaign.objects.get().recipients == 5


@pytest.mark.parametrize(
    ("recipients", "fields", "message"),
    [
        ("a@example.com buyer.example.com", {}, "“buyer.example.com” is not an email address"),
        ("Jo <jo.example.com>", {}, "“jo.example.com” is not an email address"),
        (", ;", {}, "no recipients"),
        ("a@example.com", {"subject": "Sale\r\nBcc: b@example.com"}, "valid value"),
    ],
)
def test_a_bad_campaign_names_its_cause_and_starts_nothing(recipients, fields, message, shop):
    reply = post(shop, recipients, **fields)
    assert (reply.status_code, message in reply.text, operation.records().count()) == (400, True, 0)


def test_another_merchant_can_neither_see_nor_stop_a_campaign(shop):
    campaign, other = launch(shop), Shop("globex", size=0)
    assert press(other, campaign, "cancel").status_code == 404
    assert "Sale" not in other.client.get(reverse("operations:campaigns")).text
    assert post(other, PEOPLE[0]).status_code == 400
    assert sending.progress(campaign).processing == 10


@pytest.mark.parametrize(
    ("kind", "counts"), [("looks_up", "1 Cancelled 0"), ("neither", "0 Not confirmed 1")]
)
def test_a_notice_whose_case_was_closed_is_no_longer_processing(shop, connect, clock, kind, counts):
    connect(mail, kind).script("drop_request", match=PEOPLE[0])
    campaign = launch(shop, PEOPLE[:2])
    clock.settle(within=600)
    assert sending.progress(campaign).processing == 1
    closing.close_cases(person("closer", "on-call"), Case.objects.open(), "The sale is over.")
    page = text_of(shop.client.get(reverse("operations:campaign", args=[campaign.pk])))
    assert f"Finished Delivered 1 Processing 0 Not delivered {counts}" in page


@pytest.mark.long
@pytest.mark.parametrize("is_too_late", [True, False])
def test_a_campaign_is_shown_as_cancelled_only_if_a_notice_was(shop, account, clock, is_too_late):
    campaign = launch(shop, PEOPLE[:2])
    if is_too_late:
        clock.settle()
    page = text_of(press(shop, campaign, "cancel"))
    listed = text_of(shop.client.get(reverse("operations:campaigns")))
    assert len(received(account)) == (2 if is_too_late else 0)
    assert ("Sale Finished" if is_too_late else "Sale Cancelled") in page
    assert ("Sale Cancelled" in listed) != is_too_late


@pytest.mark.long
def test_a_campaign_whose_last_notice_is_in_doubt_is_not_shown_as_cancelled(shop, connect, clock):
    mailer = connect(mail, "neither")
    mailer.script("drop_reply")
    campaign = launch(shop, PEOPLE[:2])
    clock.settle(within=600)
    assert "Sale Processing" in text_of(press(shop, campaign, "cancel"))
    assert "Sale Cancelled" not in text_of(shop.client.get(reverse("operations:campaigns")))
    assert len(received(mailer)) == 2
