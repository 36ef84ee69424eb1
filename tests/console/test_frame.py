import asyncio

import pytest


def test_a_host_without_a_sign_in_page_gets_ours_and_returns_to_the_page_asked_for(browser, admin_user):
    page = browser.open(timezone_id="Asia/Tokyo")
    page.goto("/ops/preferences/")
    browser.check(page)
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill("password")
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()
    assert page.url.endswith("/ops/preferences/")
    assert "Asia/Tokyo" in page.locator(".me").inner_text()
    browser.check(page)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_text("You are signed out").wait_for()


def test_the_policy_blocks_inline_script_and_the_browser_checks_notice(browser, admin_user):
    page = browser.open(admin_user)
    page.goto("/ops/preferences/")
    page.evaluate("document.body.insertAdjacentHTML('beforeend', '<button onclick=\"ran = 1\"></button>')")
    page.locator("body > button").dispatch_event("click")
    assert not page.evaluate("'ran' in window")
    assert "Content Security Policy" in browser.problems.pop()
    with pytest.raises(AssertionError, match="button-name"):
        browser.check(page)


def test_the_browsers_event_loop_does_not_outlive_its_test():
    assert asyncio._get_running_loop() is None
