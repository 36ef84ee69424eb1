"""Each role's day in a real browser. SCREENSHOTS=docs/images renews the manual's pictures."""

import os
from datetime import timedelta
from pathlib import Path

import pytest
from django.contrib.sessions.models import Session
from django.core import mail

from reconcile.cases import controls
from reconcile.models.cases import Case, Team
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals, closing
from tests.support import stage_of

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.mouse.move(0, 0)
        page.screenshot(path=Path(folder) / f"{name}.png")


def press(page, name, within=None, role="button"):
    """One click that leads to another page."""
    with page.expect_navigation():
        (within or page).get_by_role(role, name=name, exact=True).click()


def follow(page, name, within=None):
    press(page, name, within, "link")


def type_keys(page, *keys):
    """The last one leads to another page."""
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def refresh(page):
    with page.expect_response(lambda reply: "x-refresh" in reply.request.headers):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


@pytest.mark.long
def test_an_operators_day(browser, world, configure):
    configure(ALERTS={"EMAIL_TO": ["ops@example.com"]}, BASE_URL="https://ops.example.com")
    world.exhausted([f"order-{n}" for n in range(1040, 1046)])
    world.clock.sleep(5 * 3600)
    report, payout = world.half_done_report(), world.unknown_payout()
    world.clock.sleep(2 * 3600)
    world.wrong_charge(), world.finding()
    world.at_work()
    page = browser.open(world.users["operator"])
    page.goto("/ops/")
    expect(page.get_by_role("heading", level=1)).to_have_text("10 cases need a person")
    browser.check(page)
    picture(page, "overview")

    follow(page, "$1,250.00")
    expect(page.locator("tbody tr")).to_have_count(1)
    type_keys(page, "j", "i")
    assert world.case_of(payout).owner == world.users["operator"]
    type_keys(page, "j", "o")
    follow(page, "Record an outcome", page.get_by_label("Next step"))
    page.get_by_label("It happened").check()
    page.get_by_label("Evidence").fill("It is on the bank's statement of today.")
    browser.check(page)
    press(page, "Submit")
    assert stage_of(payout).state == "unknown"

    page.keyboard.press("/")
    page.keyboard.type("R-42")
    type_keys(page, "Enter")
    stages = page.locator(".stage")
    expect(stages.locator("header .badge")).to_have_text(["Done", "Missing", "Missing", "Unknown"])
    browser.check(page)
    picture(page, "operation")
    page.get_by_label("New note").fill("The merchant has had no mail.")
    press(page, "Add note")
    notify = page.get_by_role("region", name="notify")
    notify.get_by_text("Ids and actions").click()
    notify.get_by_role("button", name="Close for this stage…").click()
    notify.get_by_label("Why can it be left?").fill("Told by phone.")
    browser.check(page)
    press(page, "Close", notify)
    assert world.case_of(report, "notify").resolution == "accepted_unknown"
    expect(notify.locator(".badge")).to_have_text("Unknown")

    follow(page, "Preview the redo")
    browser.check(page)
    press(page, "Submit for approval")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    expect(page.get_by_text("You proposed this")).to_be_visible()
    assert len(world.storage.effects()) == 1


def test_from_an_alert_a_proposal_takes_three_clicks_and_its_approval_two(
    browser, world, configure, live_server
):
    configure(ALERTS={"EMAIL_TO": ["ops@example.com"]}, BASE_URL=live_server.url)
    world.exhausted(["order-1", "order-2", "order-3"])
    [alert] = mail.outbox
    link = next(word for word in alert.body.split() if word.startswith(live_server.url))

    def counting(role, **options):
        page, clicks = browser.open(world.users[role], **options), []
        page.expose_function("clicked", lambda: clicks.append(1))
        page.add_init_script("addEventListener('pointerdown', () => clicked(), true)")
        return page, clicks

    page, clicks = counting("operator")
    page.set_content(f'<a href="{link}">The alert</a>')
    page.evaluate("addEventListener('pointerdown', () => clicked(), true)")
    follow(page, "The alert")
    follow(page, "Preview the redo")
    press(page, "Submit for approval")
    assert (Proposal.objects.get().state, len(clicks)) == ("pending", 3)

    page, clicks = counting("approver", phone=True)
    page.goto("/ops/approvals/")
    with page.expect_navigation():
        page.locator("[data-open]").click()
    press(page, "Approve")
    assert len(clicks) == 2
    expect(page.get_by_text("0 of 3 finished")).to_be_visible()
    refresh(page)
    expect(page.get_by_label("Summary")).to_be_visible()
    world.settle()
    expect(page.get_by_text("3 of 3 finished")).to_be_visible()  # With no reload.
    expect(page.get_by_role("heading", level=1)).to_have_text("Redo 3 stages. Went ahead")
    browser.check(page)
    assert world.mailer.counts()["effects"] == 3


@pytest.mark.long
def test_an_on_call_persons_day(browser, world):
    records = world.exhausted([f"order-{n}" for n in range(1040, 1049)])
    world.unknown_payout(), world.wrong_charge(), world.half_done_report()
    operator = world.users["operator"]
    page = browser.open(world.users["on-call"], dark=True, timezone_id="Asia/Tokyo")
    page.goto("/ops/incidents/")
    browser.check(page)
    type_keys(page, "g", "q")
    boxes = page.locator("[data-select]")
    boxes.nth(0).check()
    boxes.nth(2).click(modifiers=["Shift"])
    expect(page.locator("[data-count]")).to_have_text("3")
    browser.check(page)
    picture(page, "queue")

    # One selected case leaves the list, and a new one arrives.
    closing.close_cases(operator, [world.case_of(records[1])], "Not wanted.")
    world.exhausted(["late"])
    refresh(page)
    expect(page.get_by_role("link", name="receipt late")).to_be_visible()
    expect(page.locator("[data-select]:checked")).to_have_count(3)
    expect(page.locator("tr.gone")).to_contain_text("order-1041")
    page.get_by_role("button", name="Assign…").click()
    page.get_by_role("dialog").get_by_label("Owner").select_option(label="operator")
    press(page, "Assign")
    assert {case.operation.key for case in Case.objects.filter(owner=operator)} == {
        "order-1040",
        "order-1042",
    }

    boxes.nth(5).check()
    page.get_by_role("button", name="Snooze…").click()
    day = world.now().date().toordinal() + 2
    page.get_by_label("Or until").fill(f"{world.now().fromordinal(day):%Y-%m-%d}T09:00")
    press(page, "Snooze")
    assert Case.objects.get(snoozed_until__isnull=False).snoozed_until.hour == 0  # 09:00 in Tokyo.

    page.goto(f"/ops/incidents/{world.case_of(records[0]).incident_id}/")
    press(page, "Pause this provider")
    browser.check(page)
    type_keys(page, "g", "p")
    browser.check(page)
    press(page, "Resume")

    page.goto(f"/ops/teams/{world.team.id}/")
    expect(page.get_by_text("In doubt in open cases, USD")).to_be_visible()
    page.get_by_label("Who is on call next").select_option(label="operator")
    browser.check(page)
    press(page, "Preview the hand-over")
    browser.check(page)
    press(page, "Hand over")
    assert Team.objects.get(name="payments").on_call == operator
    assert {case.owner for case in Case.objects.filter(team="payments")} == {operator}


@pytest.mark.long
def test_an_approvers_day_on_a_phone(browser, world):
    risky = world.proposed(world.unknown_payout(), reason="The bank says that it never arrived.")
    unwanted = world.proposed(*world.exhausted(["order-1"]))
    stopped = approvals.approve(
        world.users["approver"], world.proposed(*world.exhausted(["order-2", "order-3"]))
    )
    controls.pause(world.users["approver"], "provider", "mailer")
    page = browser.open(world.users["approver"], phone=True, viewport={"width": 390, "height": 980})
    page.goto("/ops/approvals/")
    browser.check(page)
    page.goto(f"/ops/approvals/{risky.id}/")
    expect(page.get_by_label("Summary")).to_contain_text("seller@example.com")
    expect(page.get_by_role("heading", level=1)).to_contain_text("$1,250.00")
    browser.check(page)
    picture(page, "approval")
    page.get_by_label("This may cause a second effect").fill("yes")
    press(page, "Approve")
    assert not risky.approvals.exists()
    page.get_by_label("This may cause a second effect").fill("may duplicate")
    press(page, "Approve")

    page.goto(f"/ops/approvals/{unwanted.id}/")
    page.get_by_role("button", name="Reject…").click()
    press(page, "Reject")
    page.goto(f"/ops/approvals/{stopped.id}/")
    press(page, "Stop")
    controls.resume(world.users["operator"], "provider", "mailer")
    world.settle()
    assert (len(world.bank.effects()), len(world.mailer.effects())) == (2, 0)


@pytest.mark.long
def test_a_reader_can_press_nothing_and_long_text_fits_a_phone(browser, world):
    record, finding = world.wrong_charge("x" * 200), world.finding(summary="y" * 400)
    world.proposed(record)
    page = browser.open(world.users["read-only"], phone=True)
    for path in ("", "queue/", "operations/", "audit/", f"queue/{finding.id}/", f"operations/{record.id}/"):
        page.goto(f"/ops/{path}")
        browser.check(page)
    expect(page.locator("main button:enabled")).to_have_count(0)
    expect(page.get_by_role("row", name="amount")).to_have_text("amount ¥500 ¥50,000 Differs")

    page.locator("#lead h1").select_text()  # A part that is in use is not replaced.
    refresh(page)
    expect(page.get_by_text("stopped refreshing")).to_be_hidden()
    page.evaluate("() => { const now = Date.now; Date.now = () => now() + 180000; }")
    refresh(page)
    expect(page.get_by_text("stopped refreshing")).to_be_visible()

    page.reload()
    page.context.clear_cookies()
    refresh(page), refresh(page)
    expect(page.get_by_text("stopped refreshing")).to_be_visible()


@pytest.mark.long
def test_one_alert_is_one_click_from_the_page_and_three_from_a_proposal(
    browser, world, configure, live_server
):
    configure(ALERTS={"EMAIL_TO": ["ops@example.com"]}, BASE_URL=live_server.url)
    world.half_done_report()
    [alert] = mail.outbox
    link = next(word for word in alert.body.split() if word.startswith(live_server.url))
    page = browser.open(world.users["operator"], phone=True)
    page.set_content(f'<a href="{link}">The alert</a>')
    follow(page, "The alert")
    expect(page.get_by_role("heading", level=1)).to_contain_text("R-42")
    expect(page.get_by_role("link", name="Preview the redo")).to_be_in_viewport()
    browser.check(page)
    follow(page, "Preview the redo")
    press(page, "Submit for approval")
    assert Proposal.objects.get(state="pending").count == 2


@pytest.mark.long
def test_keys_do_what_their_field_says_and_a_refusal_loses_nothing(browser, world):
    records = world.exhausted(["a", "b", "c"])
    page = browser.open(world.users["operator"])
    page.goto("/ops/queue/?sort=case")
    type_keys(page, "j", "j", "a")
    expect(page.locator("tr[data-cursor]")).to_contain_text("receipt b")
    page.keyboard.press("j")
    page.keyboard.press("x")
    page.locator("[data-select]:checked").press("Enter")

    page.get_by_role("button", name="Snooze…").click()
    page.get_by_label("Or until").fill("2020-01-01T09:00")
    type_keys(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("Snooze until a time within")
    expect(page.locator("tr:has([data-select]:checked)")).to_contain_text("receipt c")
    page.get_by_role("button", name="Snooze…").click()
    page.get_by_label("Or until").fill(f"{world.now() + timedelta(days=2):%Y-%m-%d}T09:00")
    type_keys(page, "Enter")
    expect(page.locator("[data-select]:checked")).to_have_count(0)
    assert Case.objects.get(snoozed_until__hour=9).operation == records[2]
    assert not Case.objects.filter(owner=world.users["operator"]).exists()

    page.get_by_label("Select every row").check()
    press(page, "Cancel the work…")
    browser.check(page)
    page.get_by_label("Why is it no longer wanted?").fill("The sale is over.")
    press(page, "Cancel the work")
    expect(page.get_by_text("Operations cancelled: 3.")).to_be_visible()


@pytest.mark.long
def test_a_note_outlasts_an_expired_sign_in(browser, world):
    record, user = world.unknown_payout(), world.users["operator"]
    user.set_password("a long password")
    user.save()
    page = browser.open(user)
    page.goto(f"/ops/operations/{record.id}/")
    page.get_by_label("New note").fill("The bank will call back.")
    Session.objects.all().delete()
    press(page, "Add note")
    page.get_by_label("Username").fill("operator")
    page.get_by_label("Password").fill("a long password")
    press(page, "Sign in")
    expect(page.get_by_label("New note")).to_have_value("The bank will call back.")
    press(page, "Add note")
    expect(page.get_by_label("New note")).to_have_value("")
    assert record.notes.count() == 1


@pytest.mark.long
def test_a_phone_hides_no_link_and_no_column(browser, world):
    world.unknown_payout()
    page = browser.open(world.users["operator"], phone=True)
    page.goto("/ops/queue/")
    browser.check(page)
    for text in ("acme", "on-call", "Outcome unknown", "$1,250.00"):
        expect(page.locator("tbody").get_by_text(text)).to_be_in_viewport()
    page.get_by_role("button", name="Menu").click()
    for link in page.get_by_role("navigation", name="Console").get_by_role("link").all():
        expect(link).to_be_in_viewport(ratio=1)
    follow(page, "Incidents")
    expect(page.locator("tbody").get_by_text("on-call")).to_be_in_viewport()
    expect(page.locator("[data-label='Open cases']")).to_be_in_viewport()
    browser.check(page)
