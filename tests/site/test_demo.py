"""The real `reconcile demo` process, used as a newcomer would. SCREENSHOTS=1 renews the manual's picture."""

import json
import os
import re
import signal
import sys
import time
from contextlib import suppress

import pytest
from django.conf import settings
from django.core.management import CommandError

from reconcile.site.demo import launch
from reconcile.site.demo.faults import FAULTS
from reconcile.testing.sandbox import Account
from tests.operations.shops import rows_of, stored
from tests.site.running import Demo, Visitor, run
from tests.support import wait_for

pytestmark = pytest.mark.sqlite

# It must ignore the settings of a real site that happen to be in the environment.
ELSEWHERE = {"DATABASE_URL": "not even a URL", "RECONCILE_ENVIRONMENT": "staging", "OPERATIONS": "{"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo"), **ELSEWHERE) as running:
        yield running


def ledger(demo, name="mail"):
    return Account(f"{json.loads((demo.data / 'demo.json').read_text())['sandbox']}/{name}")


def tour(visitor):
    """For each export: its four states, and how many messages the provider has."""
    rows = re.findall(r">(E-[\w-]+)</a></th>(.*?)</tr>", visitor.get("/demo/").text, re.DOTALL)
    return {key: " ".join(re.findall(r'(?:is-\w+|num)">(\w+)<', cells)).lower() for key, cells in rows}


def sign_in(browser, demo, name, **options):
    page = browser.open(url=demo.url, **options)
    page.goto("/")
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(demo.passwords[name])
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url("**/demo/")
    return page


def expect_stages(page, **states):
    from playwright.sync_api import expect

    for name, state in states.items():
        expect(page.locator(f"section[aria-label={name}] .badge").first).to_have_text(state)


def test_e_42_is_repaired_by_two_people_in_a_browser_with_one_file_and_one_message(demo, browser):
    from playwright.sync_api import TimeoutError as BrowserTimeout
    from playwright.sync_api import expect

    [file] = stored("F-42*.csv", demo.data)
    stored_at = file.stat().st_mtime_ns
    operator = sign_in(browser, demo, "operator")
    browser.check(operator)
    operator.get_by_role("link", name="Open E-42").click()
    expect_stages(operator, file="Done", completion="Missing", download="Missing", notify="Unknown")
    expect(operator.get_by_role("form", name="Case")).to_contain_text(re.compile(r"Owner\s*on-call"))
    expect(operator.locator(".headline")).to_contain_text("Attempt J-42 timed out.")
    for field in ("merchant", "filters", "input_version", "sha256"):
        expect(operator.get_by_role("row", name=field)).to_contain_text("Matches")
    told = re.compile(r"N-42 was accepted, and is not known to be delivered.*accepted_at.*2 h ago", re.DOTALL)
    expect(operator.locator("section[aria-label=notify]")).to_contain_text(told)
    e_42 = operator.url
    expect(operator.get_by_role("navigation").get_by_role("link", name="Demo")).to_be_visible()
    if os.environ.get("SCREENSHOTS"):
        operator.screenshot(path=settings.ROOT / "docs/images/e-42.png")

    operator.get_by_role("link", name="Preview the redo").click()
    operator.get_by_role("button", name="Submit for approval").click()
    expect(operator.get_by_role("button", name="Approve")).to_be_disabled()
    merchant = sign_in(browser, demo, "merchant", phone=True)
    [notice] = ledger(demo).effects("J-42")
    link = re.search(r"http://\S+", notice["body"]["text"])[0]
    assert merchant.goto(link).status == 409

    approver = sign_in(browser, demo, "approver", phone=True)
    approver.goto(operator.url)
    approver.get_by_role("button", name="Approve").click()
    operator.goto(e_42)
    expect_stages(operator, file="Done", completion="Done", download="Done", notify="Unknown")

    merchant.goto("/shop/exports/")
    browser.check(merchant)
    card = merchant.locator("section[aria-label=E-42]")
    expect(card).to_contain_text("Processing")
    with merchant.expect_download() as download:
        card.get_by_role("link", name="Download").click()
    content = download.value.path().read_bytes()
    assert content == file.read_bytes() == demo.visitor("merchant").get(link).content
    assert {(row["merchant"], row["status"]) for row in rows_of(content)} == {("acme", "shipped")}

    # A second file or message would have the same content, whatever its name or reference.
    assert [each for each in stored("*.csv", demo.data) if each.read_bytes() == content] == [file]
    assert file.stat().st_mtime_ns == stored_at
    assert [each["id"] for each in ledger(demo).effects() if "/L-42/" in str(each["body"])] == ["N-42"]

    operator.goto("/demo/")
    operator.get_by_role("button", name="Have the provider deliver N-42").click()

    def is_found():
        operator.goto(e_42)
        notify = operator.locator("section[aria-label=notify]")
        if notify.locator(".badge").first.text_content().strip() == "Done":
            return True
        with suppress(BrowserTimeout):  # A scheduled lookup disables the button, and may settle it first.
            notify.get_by_text("Ids and actions").click(timeout=3000)
            notify.get_by_role("button", name="Look up now").click(timeout=3000)
        return False

    wait_for(is_found, "the delivery to be found")
    expect_stages(operator, notify="Done")


def test_a_django_q2_task_that_was_killed_in_mid_call_is_triaged_in_a_browser(demo, browser):
    from playwright.sync_api import expect

    [charge] = ledger(demo, "billing").effects()
    operator = sign_in(browser, demo, "operator")
    operator.get_by_role("link", name="Open the job").click()
    expect_stages(operator, run="Unknown")
    expect(operator.get_by_role("form", name="Case")).to_contain_text(re.compile(r"Owner\s*on-call"))
    expect(operator.locator("#attempts")).to_contain_text("It sent a POST to 127.0.0.1 and got no reply.")
    assert "4242424242424242" not in operator.content()
    browser.check(operator)
    job = operator.url
    if os.environ.get("SCREENSHOTS"):
        operator.screenshot(path=settings.ROOT / "docs/images/killed-job.png")

    operator.get_by_role("link", name="Record an outcome").first.click()
    operator.locator("input[name=outcome][value=done]").check()
    operator.locator("textarea").fill(f"The provider lists {charge['id']}.")
    operator.get_by_role("button", name="Submit").click()
    operator.wait_for_url("**/approvals/*/")
    approver = sign_in(browser, demo, "approver")
    approver.goto(operator.url)
    approver.get_by_role("button", name="Approve").click()
    operator.goto(job)
    expect_stages(operator, run="Done")
    assert len(ledger(demo, "billing").effects()) == 1


def order_of(page, key):
    """Its row on the demo's page: its status, and the providers' own counts."""
    page.goto("/demo/")
    return " ".join(page.get_by_role("row", name=key).locator("td").all_inner_texts()[1:])


def propose_and_approve(operator, approver, browser, reason, shown):
    from playwright.sync_api import expect

    browser.check(operator, schemes=("light",))
    operator.get_by_label(reason).fill("The buyer rang.")
    operator.get_by_role("button", name="Submit").click()
    expect(operator.get_by_role("button", name="Approve")).to_be_disabled()
    approver.goto(operator.url)
    expect(approver.get_by_role("region", name="Summary")).to_contain_text(re.compile(shown, re.DOTALL))
    browser.check(approver, schemes=("light",))
    approver.get_by_role("button", name="Approve").click()


@pytest.mark.long
def test_in_a_browser_one_order_is_corrected_and_ships_and_another_is_refunded_once(demo, browser):
    from playwright.sync_api import expect

    operator, approver = sign_in(browser, demo, "operator"), sign_in(browser, demo, "approver", phone=True)
    operator.get_by_role("link", name="O-1").click()
    operator.get_by_role("link", name="Open the child").click()
    operator.get_by_role("link", name="Correct the input").first.click()
    operator.get_by_label("address.zip").fill("53111")
    propose_and_approve(operator, approver, browser, "Why is it being corrected?", "ZZ-000.*53111")

    operator.goto("/demo/")
    operator.get_by_role("link", name="O-2").click()
    expect(operator.get_by_role("link", name="Open the child")).to_be_visible()
    browser.check(operator, schemes=("light",))
    operator.get_by_role("link", name="Abandon and undo").click()
    undone = r"label is done.*charge \(€1,890.00\) is done, and has an undo.*reserve is done"
    propose_and_approve(operator, approver, browser, "Why is it no longer wanted?", undone)

    for key, row in {"O-1": "Done 1 1 0", "O-2": "Undone 1 0 1", "O-3": "Done 1 2 0"}.items():
        wait_for(lambda: order_of(operator, key) == row, f"{key} to be {row}", 180)  # noqa: B023
    labels = [each["body"] for each in ledger(demo, "carrier").effects() if each["kind"] == "labels"]
    assert [each["address"]["zip"] for each in labels if each["parcel"] == "O-1/1"] == ["53111"]
    assert "drop_reply" in {each["fault"] for each in ledger(demo, "cards").requests()}
    operator.get_by_role("link", name="O-3").click()
    expect(operator.get_by_role("button", name="Abandon and undo")).to_be_disabled()


@pytest.mark.long
def test_the_merchants_and_administrators_pages_pass_axe(demo, browser):
    merchant = sign_in(browser, demo, "merchant", phone=True)
    merchant.goto("/shop/campaigns/")
    for label, text in {"Subject": "Sale", "Message": "Monday.", "Recipients": "a@example.com"}.items():
        merchant.get_by_label(label).fill(text)
    merchant.get_by_role("button", name="Send to all").click()
    merchant.get_by_text("Finished").wait_for()
    browser.check(merchant)
    admin = sign_in(browser, demo, "admin")
    for path in ("/accounts/users/", "/accounts/users/1/", "/nothing"):
        admin.goto(path)
        browser.check(admin, schemes=("light",))


@pytest.mark.long
def test_each_fault_that_a_visitor_can_choose_ends_as_it_should(demo):
    fine, operator = "done done done done 1", demo.visitor("operator")
    expected = dict.fromkeys(FAULTS, fine) | {
        "request_lost": "done done done missing 0",
        "exhausted": "done done done failed 0",
        "wrong_file": "missing waiting waiting waiting 0",
    }
    for fault in FAULTS:
        assert "/operations/" in operator.submit("/demo/", token="abcd", fault=fault).url.path
    wanted = {f"E-abcd-{fault}": states for fault, states in expected.items()}
    wanted |= {"E-43": fine, "E-44": expected["wrong_file"], "E-45": expected["exhausted"], "E-46": fine}
    wait_for(lambda: time.sleep(0.5) or wanted.items() <= tour(operator).items(), "the exports", timeout=120)

    assert (demo.data / "log").read_text().count("process_died") == 2
    struck = {each["fault"] for each in ledger(demo).requests()}
    assert struck == {None, "drop_reply", "drop_request", "slow", "rate_limit"}
    assert (ledger(demo).counts()["duplicates"], list((demo.data / "faults").iterdir())) == (0, [])


def test_another_merchant_and_an_operator_of_another_tenant_get_nothing_of_acmes(demo):
    admin, password = demo.visitor("admin"), "a long enough phrase"
    globex = re.search(r'value="(\d+)">Globex', admin.get("/accounts/users/new/").text)[1]
    for name, access in {"buyer": {"merchants": globex}, "limited": {"roles": "operator"}}.items():
        admin.submit(
            "/accounts/users/new/",
            username=name,
            new_password=password,
            active="on",
            tenants="globex",
            **access,
        )
        visitor = Visitor(demo.url).signed_in(name, password)
        start = visitor.get("/demo/")
        assert start.status_code == 200 and not re.search(r"E-42\b|/demo/|[Aa]cme", start.text)
        replies = [visitor.submit(f"/demo/{path}", token="beef", fault="none") for path in ("", "deliver/")]
        assert [each.status_code for each in (*replies, visitor.get("/demo/statement.csv"))] == [403] * 3


def test_no_link_in_a_merchants_frame_leads_to_a_403(demo):
    merchant = demo.visitor("merchant")
    for path in ("/demo/", "/accounts/password/", "/queue/"):
        links = re.findall(r'<a [^>]*href="(/[^"]*)"', merchant.get(path).text.partition("<main")[0])
        assert [merchant.get(link).status_code for link in links] == [200, 200]


def test_its_charts_have_a_week_to_show_and_the_emailed_link_finds_its_export(demo):
    operator = demo.visitor("operator")
    page = operator.get("/providers/?period=week").text.partition('aria-label="customer-sms"')[2]
    assert re.search(r"Calls: (\d+)\.", page)[1] == str(len(ledger(demo, "sms").requests()))
    assert "median of" in operator.get("/trends/").text
    [notice] = ledger(demo).effects("J-42")
    link = re.search(r"http://\S+", notice["body"]["text"])[0]
    for text in (link, "orders-E-42.csv", "f-42.CSV"):
        assert "E-42" in operator.get(f"/search/?q={text}&list=1").text.partition("<tbody")[2]


@pytest.mark.long
def test_the_palette_leads_from_an_export_to_the_charts(demo, browser):
    page = sign_in(browser, demo, "operator")

    def picture(name):
        browser.check(page)
        if os.environ.get("SCREENSHOTS"):
            page.screenshot(path=settings.ROOT / f"docs/images/{name}.png")

    page.goto("/search/?q=e-44")
    for command in ("providers", "week"):
        page.keyboard.press("Control+k")
        if command == "providers":
            picture("palette")
        page.keyboard.type(command)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    assert page.url.endswith("/providers/?period=week")
    picture("providers")


def test_the_statement_that_it_offers_settles_a_refund(demo):
    path = demo.data.parent / "statement.csv"
    path.write_bytes(demo.visitor("operator").get("/demo/statement.csv").content)
    match = ["statement", "match", path, "--provider", "payments"]
    preview = run(demo.data.parent, *match, RECONCILE_DATA=str(demo.data))
    assert re.search(r"Settles an unknown\D+1\b", preview.stdout), preview.stdout + preview.stderr
    assert re.search(r"Only at the provider\D+1\b", preview.stdout)
    assert {request["method"] for request in ledger(demo, "payments").requests()} == {"POST"}


def test_it_refuses_a_folder_that_is_in_use_or_is_a_real_sites(demo, tmp_path, monkeypatch):
    assert "Another demo is using" in run(tmp_path, "demo", "--port", "0", "--data", demo.data).stderr
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # The test's process keeps its own handlers.
    with pytest.raises(CommandError, match="already in use"):
        launch.run(tmp_path, int(demo.url.rpartition(":")[2]))
    for name in ("db.sqlite3", "settings.toml"):  # A site on PostgreSQL has only the second.
        (tmp_path / name).touch()
        with pytest.raises(CommandError, match="not the demo's"):
            launch.run(tmp_path, 0)
        assert [each.name for each in tmp_path.iterdir()] == [name]
        (tmp_path / name).unlink()


@pytest.mark.long
def test_it_stays_on_loopback_stops_whole_and_starts_again_on_the_same_data(demo):
    assert demo.listening_on() == {"127.0.0.1"}
    wait_for(lambda: tour(demo.visitor("operator"))["E-43"] == "done done done done 1", "the last export")
    before, refunds = tour(demo.visitor("operator")), ledger(demo, "payments").effects()
    assert (demo.stop(signal.SIGTERM), demo.err.read_text()) == (0, "")

    # Through a host project's manage.py, whose own settings and `operations` package it must leave.
    (demo.data.parent / "operations").mkdir()
    (demo.data.parent / "operations/__init__.py").touch()
    host = {
        "program": [sys.executable, "-P", "-m", "django", "reconcile"],
        "DJANGO_SETTINGS_MODULE": "tests.settings",
    }
    with Demo(demo.data.parent, **host) as again:
        assert (tour(again.visitor("operator")), ledger(again, "payments").effects()) == (before, refunds)
        assert "sign-in" in Visitor(again.url).sign_in("operator", demo.passwords["operator"]).url.path
