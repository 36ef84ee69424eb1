import re

import pytest

from reconcile.access import audit_trail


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


def test_a_hosts_own_sign_in_page_is_the_only_door(client, admin_user, settings):
    settings.LOGIN_URL = "https://sso.example.com/login"
    assert client.get("/ops/queue/").url.startswith("https://sso.example.com/login?next=")
    reply = client.post("/ops/sign-in/", {"username": "admin", "password": "password"})
    assert reply.url.startswith("https://sso.example.com/") and "_auth_user_id" not in client.session


def test_signing_in_is_throttled_and_never_leads_to_another_site(client, admin_user, configure):
    configure(CONSOLE={"SIGN_IN_RATE": "3/h"})
    right = {"username": "admin", "password": "password"}
    for elsewhere in ("https://elsewhere.example/", "http://testserver//elsewhere.example/"):
        assert client.post("/ops/sign-in/", {**right, "next": elsewhere}).url == "/ops/"
        client.logout()
    assert client.post("/ops/sign-in/", {**right, "password": "wrong"}).status_code == 200
    assert client.post("/ops/sign-in/", right).status_code == 429


def test_a_host_needs_no_messages_static_files_or_context_processors(client, admin_user, settings):
    settings.MIDDLEWARE = [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ]
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [], "OPTIONS": {}}]
    settings.STATIC_URL = "https://cdn.example.com/"
    page = client.get("/ops/", follow=True)
    assert client.get(re.search(r'stylesheet" href="([^"]*)"', page.text)[1]).status_code == 200
    client.force_login(admin_user)
    saved = client.post("/ops/preferences/", {"theme": "dark"}, follow=True).text
    assert "Your preferences are saved." in saved and 'data-theme="dark"' in saved
    assert client.get("/ops/queue/").status_code == 200


def test_times_and_language_follow_the_preference_and_else_the_browser(admin_client):
    audit_trail.record("someone", "pause")
    admin_client.cookies["reconcile_zone"] = "../../etc/passwd"
    assert ' UTC"' in admin_client.get("/ops/audit/").text
    admin_client.cookies["reconcile_zone"] = "Asia%2FTokyo"
    page = admin_client.get("/ops/audit/", headers={"Accept-Language": "fr, zh-CN;q=0.8"})
    assert ' JST"' in page.text and '<html lang="zh-hans"' in page.text
    admin_client.post("/ops/preferences/", {"time_zone": "Asia/Kolkata", "language": "en"})
    page = admin_client.get("/ops/audit/", headers={"Accept-Language": "zh-CN"})
    assert ' IST"' in page.text and '<html lang="en"' in page.text
