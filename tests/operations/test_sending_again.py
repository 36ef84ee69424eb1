"""A form that is filled in again has a new key, so the pages warn of work that looks the same."""

import pytest
from django.contrib.sessions.models import Session
from django.urls import reverse

from operations.campaign.stages import campaign
from operations.export.stages import export
from operations.refund.stages import payments, refund
from tests.operations.refunds import new_payment
from tests.operations.shops import stored

NOTICE = {"subject": "Sale", "text": "It starts\non Monday.", "recipients": "a@example.com"}


@pytest.fixture(params=["campaign", "refund", "export"])
def work(request, shop, connect):
    """Its operation, page, fields, other fields, button and warning."""
    connect(payments)
    payment = reverse("operations:payment", args=[new_payment().pk])
    return {
        "campaign": (
            campaign,
            "/shop/campaigns/",
            NOTICE,
            {"recipients": "b@example.com"},
            "Send to all",
            "get it twice: 1.",
        ),
        "refund": (refund, payment, {"amount": "10"}, {"amount": "11"}, "Refund", "of the same amount"),
        "export": (
            export,
            "/shop/exports/",
            {"first_day": "2026-03-02"},
            {"status": "paid"},
            "Export orders",
            "the same export",
        ),
    }[request.param]


def test_the_same_work_under_a_new_key_needs_a_yes(work, shop, clock):
    operation, path, fields, other, _button, warning = work

    def send(key, **more):
        reply = shop.client.post(path, {"key": key, "merchant": "acme", **fields, **more})
        clock.settle(within=600)
        return warning in reply.text, operation.records().count()

    assert [send("one"), send("one"), send("two"), send("two")] == [(False, 1)] * 2 + [(True, 1)] * 2
    assert [send("two", again="on"), send("two"), send("three", **other)] == [
        (False, 2),
        (False, 2),
        (False, 3),
    ]


def fill(page, fields):
    for name, value in fields.items():
        page.locator(f"#id_{name}").fill(value)


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


@pytest.mark.long
def test_send_back_and_send_again_in_a_browser(browser, work, shop, clock, tmp_path):
    operation, path, fields, _other, button, warning = work
    page = browser.open(shop.user, phone=True)
    page.goto(path)
    fill(page, fields)
    press(page, button)
    clock.settle(within=600)
    page.go_back()
    fill(page, fields)  # As the browser does by itself, some time after the page has loaded.
    press(page, button)
    assert warning in page.get_by_role("alert").inner_text() and operation.records().count() == 1
    browser.check(page)
    page.screenshot(path=tmp_path / "warning.png", full_page=True)
    page.get_by_label("Yes, do it again").check()
    press(page, button)
    assert operation.records().count() == 2


def sign_in(page, user):
    user.set_password("a long password")
    user.save()
    page.get_by_label("Username").fill(user.username)
    page.get_by_label("Password").fill("a long password")
    press(page, "Sign in")


@pytest.mark.long
def test_a_campaign_outlasts_an_expired_sign_in_and_is_cancelled_with_a_reason(
    browser, shop, settings, tmp_path
):
    settings.LOGIN_URL = "reconcile:sign-in"
    page = browser.open(shop.user, phone=True)
    page.goto("/shop/campaigns/")
    fill(page, NOTICE)
    Session.objects.all().delete()
    press(page, "Send to all")
    sign_in(page, shop.user)
    assert {name: page.locator(f"#id_{name}").input_value() for name in NOTICE} == NOTICE
    press(page, "Send to all")
    page.get_by_role("button", name="Cancel the rest…").click()
    page.get_by_label("Why is it no longer wanted?").fill("Wrong date.")
    browser.check(page)
    page.screenshot(path=tmp_path / "cancel.png")
    press(page, "Cancel the rest")
    assert campaign.records().get().status == "cancelled"


@pytest.mark.long
def test_a_link_opened_signed_out_leads_to_a_page_that_offers_the_file(
    browser, shop, clock, settings, tmp_path
):
    settings.LOGIN_URL = "reconcile:sign-in"
    shop.ask()
    clock.settle()
    page = browser.open(phone=True)
    page.goto(shop.link())
    sign_in(page, shop.user)
    browser.check(page)
    page.screenshot(path=tmp_path / "offer.png")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == stored()[0].read_bytes()
