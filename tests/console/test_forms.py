"""What holds for every form: a stale one is refused, and a line break is one character."""

import re
from datetime import timedelta

import pytest
from django.urls import reverse

from reconcile.cases import notes
from reconcile.console.views.abandoning import AbandonForm
from reconcile.console.views.amending import AmendForm
from reconcile.console.views.ruling import RecordForm
from reconcile.console.views.withdrawing import WithdrawForm
from reconcile.models.access import Profile
from reconcile.models.console import Preference
from reconcile.notifications import readers
from reconcile.statements import service
from reconcile.statements.finder import Scope
from tests.console.reading import field, text_of, told
from tests.console.scene import statement_of
from tests.support import wait_for


def test_stale_preferences_are_refused_and_saved_at_the_second_try(admin_client):
    opened = {"seen": field(admin_client.get("/ops/preferences/"), "seen"), "shortcuts": "on"}
    assert told(admin_client, "preferences/", seen=opened["seen"], time_zone="Asia/Tokyo").endswith("saved.")
    refused = admin_client.post("/ops/preferences/", {**opened, "theme": "dark"})
    assert "These are reset: “Time zone”, “Use single-key shortcuts”." in text_of(refused)
    assert '"Asia/Tokyo" selected' in refused.text and '"dark" selected' in refused.text
    assert '"id_shortcuts" checked' not in refused.text and Preference.objects.get().theme == ""
    told(admin_client, "preferences/", seen=field(refused, "seen"), time_zone="Asia/Tokyo", theme="dark")
    assert (Profile.objects.get().time_zone, Preference.objects.get().theme) == ("Asia/Tokyo", "dark")


def test_stale_mail_choices_are_refused(admin_client):
    path, (topic, *_) = reverse("reconcile:mail-preferences"), readers.TOPICS
    opened = re.findall(r'name="seen" value="(.*?)"', admin_client.get("/ops/preferences/").text)[-1]
    assert admin_client.post(path, {"seen": opened}).status_code == 302
    assert "These are reset: “Mail me when”" in text_of(
        admin_client.post(path, {"seen": opened, "topics": topic})
    )
    assert topic in Preference.objects.get().muted


def test_a_stale_mapping_of_a_statement_is_refused(world, client_of):
    statement = service.receive(world.users["operator"], "s.csv", [statement_of("x")], Scope("bank"))
    client, path = client_of("operator"), f"/ops/statements/{statement.id}/mapping/"
    opened = {
        f"column_{name}": name for name in ("reference", "provider_ref", "status", "amount", "currency")
    }
    opened |= {"seen": field(client.get(path), "seen"), "save": "on"}
    assert client.post(path, {**opened, "timezone": "Asia/Tokyo"}).status_code == 302
    assert "changed after you opened the form" in text_of(client.post(path, {**opened, "currency": "EUR"}))
    statement.refresh_from_db()
    assert statement.options["timezone"] == "Asia/Tokyo" and not statement.options.get("currency")


def test_a_line_break_counts_once_against_each_texts_limit(world):
    order = world.order.start("O-1", {"to": "x"}, "acme")
    forms = (AbandonForm(), WithdrawForm(), AmendForm(order, None), RecordForm(order.stages.first()))
    for form in forms:
        box = form.fields.get("reason") or form.fields["evidence"]
        assert len(box.clean("x\r\n" * (box.max_length // 2 - 1) + "xx")) == box.max_length


@pytest.mark.long
def test_a_double_click_on_a_slow_line_makes_one_note(browser, world, monkeypatch):
    record, page, add, added = world.unknown_payout(), browser.open(world.users["operator"]), notes.add, []

    def answer_after_the_second_click(*arguments):
        added.append(add(*arguments))
        wait_for(lambda: len(added) > 1, "the second click")
        return added[-1]

    monkeypatch.setattr(notes, "add", answer_after_the_second_click)
    page.goto(f"/ops/operations/{record.id}/")
    page.get_by_label("New note").fill("The bank will call back.")
    page.get_by_role("button", name="Add note").evaluate(
        "it => { it.click(); setInterval(() => it.click(), 3000) }"
    )
    page.get_by_text("The note is saved.").first.wait_for()
    assert len(added) > 1 and record.notes.count() == 1


@pytest.mark.long
def test_enter_in_the_snooze_field_of_an_operations_page_snoozes_until_then(browser, world):
    record, page = world.unknown_payout(), browser.open(world.users["operator"])
    page.goto(f"/ops/operations/{record.id}/")
    page.get_by_role("button", name="Snooze…").click()
    page.get_by_label("Or until").fill(f"{world.now() + timedelta(days=2):%Y-%m-%d}T09:00")
    page.keyboard.press("Enter")
    page.get_by_text("Cases snoozed until").wait_for()
    case = world.case_of(record)
    assert (case.snoozed_until.hour, case.snoozed_until.minute, case.owner) == (9, 0, world.users["on-call"])


@pytest.mark.long
def test_deleting_a_statement_asks_first(browser, world, tmp_path):
    statement = service.receive(world.users["operator"], "s.csv", [statement_of("x")], Scope("bank"))
    page = browser.open(world.users["operator"])
    page.goto(f"/ops/statements/{statement.id}/")
    page.get_by_role("button", name="Delete…").click()
    page.get_by_label("Reason").fill("Wrong month.")
    browser.check(page)
    page.screenshot(path=tmp_path / "delete.png")
    page.get_by_role("button", name="Delete the statement").click()
    page.get_by_text("The statement was deleted.").wait_for()
