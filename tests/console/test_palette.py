"""The palette and the charts in a real browser."""

import pytest

from reconcile.models import Pause
from reconcile.models.proposals import Proposal
from tests.console.test_days import expect, type_keys


def ask(page, text):
    page.keyboard.press("Control+k")
    page.keyboard.type(text)
    return page.get_by_role("listbox").get_by_role("option", selected=True)


@pytest.mark.sqlite
def test_the_palette_reaches_search_pages_and_actions_by_keyboard(browser, world):
    payout = world.unknown_payout("P-7<b>")
    page = browser.open(world.users["operator"])
    page.goto("/ops/preferences/")
    expect(ask(page, "p-7")).to_have_text("See all results")
    expect(page.get_by_role("option", name="payout P-7<b> Key matches in part")).to_be_visible()
    browser.check(page)
    type_keys(page, "ArrowDown", "Enter")
    expect(ask(page, "assign to me")).to_contain_text("Assign to me")
    type_keys(page, "Enter")
    assert world.case_of(payout).owner == world.users["operator"]
    ask(page, "snooze")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Snooze")).to_be_visible()
    ask(page, "provi")
    type_keys(page, "Enter")
    expect(page.get_by_role("img", name="Unknowns: 1. The highest was 1")).to_be_visible()
    expect(ask(page, "bank")).to_have_text("See all results")
    page.keyboard.type(" pause")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="bank").get_by_role("button", name="Pause")).to_be_focused()
    assert not Pause.objects.exists()


@pytest.mark.long
def test_the_palette_never_approves_by_itself_and_escape_keeps_the_selection(browser, world):
    proposal = world.proposed(*world.exhausted("ab"))
    page = browser.open(world.users["approver"])
    page.goto(f"/ops/approvals/{proposal.id}/")
    expect(ask(page, "appro")).to_contain_text("Goes to the button")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Approve")).to_be_focused()
    assert Proposal.objects.get().state == "pending"

    page = browser.open(world.users["operator"])
    page.goto("/ops/queue/")
    page.keyboard.press("j"), page.keyboard.press("x")
    expect(ask(page, "acknowledge")).to_contain_text("Acknowledge")
    page.keyboard.press("Escape")
    expect(page.locator("[data-select]:checked")).to_have_count(1)
    expect(page.locator("tr[data-cursor] :focus")).to_have_count(1)


@pytest.mark.long
def test_axe_finds_nothing_in_the_charts_or_the_results(browser, world):
    for step in range(5):
        world.mailer.script("drop_reply", times=step % 3 + 1)
        for number in range(3 + step * 5 % 7):
            world.receipt.start(f"order-{step}{number}", {"to": "buyer@example.com"}, "acme")
        world.settle()
        world.exhausted([f"late-{step}"])
        world.clock.sleep(500)
    world.unknown_payout(), world.receipt.start("waits", {}, "acme"), world.at_work()
    paths = ("", "providers/", "providers/calls/?provider=mailer&period=week", "trends/", "search/?q=order-1")
    for options in ({}, {"phone": True, "locale": "zh-CN"}):
        page = browser.open(world.users["on-call"], **options)
        for path in paths:
            page.goto(f"/ops/{path}")
            for table in page.locator(".values summary").all():
                table.click()
            browser.check(page)
            assert page.evaluate("axe.run({preload: false}).then(all => all.violations.map(v => v.id))") == []
        expect(ask(page, "")).to_be_visible()
        assert page.evaluate("axe.run({preload: false}).then(all => all.violations.map(v => v.id))") == []
