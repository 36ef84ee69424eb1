"""The inbox, the preferences and the mails in a real browser. SCREENSHOTS=FOLDER keeps a picture of each."""

import os
import re
import sys
from pathlib import Path

import pytest

from reconcile.access import roles
from reconcile.cases import incidents, notes
from reconcile.proposals import approvals
from tests.site.running import Demo, Visitor
from tests.site.test_serving import issuer  # noqa: F401
from tests.support import wait_for

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect
pytestmark = pytest.mark.long


def html_of(letter):
    return letter.get_body(["html"]).get_content()


def inspect(browser, page, name):
    """No finding of any weight, in either theme."""
    browser.check(page)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        found = page.evaluate("axe.run({preload: false}).then(all => all.violations)")
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == [], name
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{scheme}.png", full_page=True)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("language", ["en", "zh-hans"])
def test_axe_finds_nothing_and_a_phone_shows_why_an_alert_was_not_delivered(
    language, browser, world, smtp, configure, live_server
):
    configure(ALERTS={"EMAIL": True}, BASE_URL=live_server.url)
    users = world.users
    for name, user in users.items():
        user.email = f"{name.replace(' ', '-')}@example.com"
        user.save()
        roles.set_preferences(user, language=language)
    roles.give(lead := users["on-call"], "approver")
    smtp.refused.add(users["operator"].email)
    report, receipts = world.half_done_report(), world.exhausted(["a", "b", "c"])
    incident = world.case_of(receipts[0]).incident
    incidents.assign(lead, incident, users["operator"])
    rejected = world.proposed(*receipts)
    world.settle()
    approvals.reject(users["approver"], rejected, "The provider is still throttling us.")
    proposal = world.proposed(world.unknown_payout(), reason="The bank has no trace of it.")
    notes.add(users["operator"], report, "@on-call The merchant rang. Can you look before ten?")
    world.settle()

    paths = {"inbox": "inbox", "preferences": "preferences", "undelivered": "incidents/alerts"}
    paths |= {"incident": f"incidents/{incident.id}", "proposal": f"approvals/{proposal.id}"}
    for size in ("wide", "phone"):
        page = browser.open(lead, phone=size == "phone")
        for name, path in paths.items():
            page.goto(f"/ops/{path}/")
            if name in ("undelivered", "incident"):
                expect(page.get_by_text(re.compile(r"(answered|返回了) 550")).last).to_be_visible()
            expect(page.locator("#count-n")).to_have_text("7")
            inspect(browser, page, f"{name}-{language}-{size}")
        page.goto("about:blank")
        page.set_content(html_of(smtp.of(users["approver"].email)[-1]))
        inspect(browser, page, f"mail-{language}-{size}")


# The demo, with mail and single sign-on turned on, and an approver who has no password.
DEMO = """
import os, django
from reconcile.site import cli, configuration, environment
given = {name: value for name, value in os.environ.items() if name.startswith(("OIDC_", "EMAIL_"))}
settings_of, set_up = configuration.site_settings, django.setup

def with_mail(*arguments, **options):
    django.setup = set_up
    configuration.site_settings = lambda env: settings_of(
        environment.Environment({**given, "RECONCILE_DATA": os.environ["RECONCILE_DATA"]}, with_file=False)
    )
    from reconcile.site.demo import settings
    settings.RECONCILE["ALERTS"] = {"EMAIL": True}
    set_up()
    from reconcile.site.demo import seed
    people = seed.people

    def with_one_passwordless():
        passwords = people()
        seed.User.objects.filter(username="approver").update(password="!")
        return passwords

    seed.people = with_one_passwordless

django.setup = with_mail
cli.main()
"""


@pytest.mark.timeout(900)
def test_e_42_from_its_one_alert_to_the_proposers_mail(browser, smtp, issuer, tmp_path):  # noqa: F811
    env = {"EMAIL_HOST": "127.0.0.1", "EMAIL_PORT": str(smtp.port), "OIDC_ISSUER": issuer}
    env |= {"OIDC_CLIENT_ID": "console", "OIDC_CLIENT_SECRET": "test-secret"}

    def letters(name, words=""):
        return [letter for letter in smtp.of(f"{name}@example.com") if words in letter["Subject"]]

    def tap(page, role, name):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).click()

    with Demo(tmp_path, program=[sys.executable, "-c", DEMO], **env) as demo:
        on_call = demo.visitor("on-call")
        path = on_call.get("/search/", params={"q": "E-42"}).url.path

        def about_e_42():
            links = {
                each: re.search(r'class="button" href="(.*?)"', html_of(each))[1]
                for each in letters("on-call")
            }
            return [letter for letter, link in links.items() if on_call.get(link).url.path == path]

        wait_for(about_e_42, "the alert", 120)
        page = browser.open(url=demo.url)
        page.context.add_cookies(
            [{"name": name, "value": value, "url": demo.url} for name, value in on_call.cookies.items()]
        )
        page.set_content(html_of(about_e_42()[0]))
        tap(page, "link", "Open the incident")
        expect(page.get_by_role("heading", level=1)).to_contain_text("E-42")
        assert len(about_e_42()) == 1
        tap(page, "link", "Preview the redo")
        tap(page, "button", "Submit for approval")
        proposal = page.url

        wait_for(lambda: letters("approver"), "the approver's mail", 120)
        claims = {"email": "approver@example.com", "email_verified": True}
        Visitor(demo.url).put(f"{issuer}/users/approver", json=claims).raise_for_status()
        phone = browser.open(url=demo.url, phone=True)
        phone.set_content(html_of(letters("approver")[0]))
        tap(phone, "link", "Review the proposal")
        assert phone.url.startswith(issuer)
        # The mock keeps no session. An issuer that has one sends the browser back like this, with no tap.
        reply = Visitor(demo.url).post(phone.url, data={"sub": "approver"}, follow_redirects=False)
        phone.goto(reply.headers["Location"])
        expect(phone.get_by_role("heading", level=1)).to_contain_text("Waiting for approval")
        assert phone.url.startswith(proposal)
        tap(phone, "button", "Approve")

        wait_for(lambda: letters("on-call", "has finished"), "the proposer's mail", 120)
        assert len(letters("on-call", "approver approved your proposal")) == 1
        assert "Done: 2." in html_of(letters("on-call", "has finished")[0])
        # The mock's own page asks for files that are not there.
        browser.problems[:] = [problem for problem in browser.problems if demo.url in problem]
