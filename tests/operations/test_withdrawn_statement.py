"""A statement is applied with a wrong mapping, withdrawn, and applied rightly. The books follow."""

import pytest

from operations.providers import mail
from operations.refund.models import Payment
from operations.refund.stages import payments, refund
from reconcile.access import roles
from reconcile.models.cases import Case
from tests.browser import PHONE
from tests.operations.refunds import asked, new_payment, totals
from tests.statements.shop import command


@pytest.fixture
def scene(connect, clock, configure, tmp_path):
    """Three refunds, of which the provider made two. Its file has words of its own for the statuses."""
    configure(ENVIRONMENT="staging")
    connect(mail)
    bank = connect(payments, "neither")
    for key, amount, fault in (
        ("made", 1000, ""),
        ("lost", 2000, "drop_reply"),
        ("bounced", 4000, "drop_reply"),
    ):
        if fault:
            bank.script(fault)
        refund.start(key, asked(new_payment(name=f"pi_{key}"), amount), "acme")
        clock.settle(within=600)
    bank.set_status(bank.effects()[-1]["id"], "failed")
    path = tmp_path / "march.csv"
    path.write_text(bank.statement().replace("delivered", "closed").replace("failed", "gone"))
    return bank, path


def books():
    """What is held and what is settled, over all payments."""
    return tuple(map(sum, zip(*map(totals, Payment.objects.all()), strict=True)))


def assert_the_books_are_the_providers(bank):
    made = [effect for effect in bank.effects() if effect["status"] != "failed"]
    assert books() == (0, sum(effect["amount"] for effect in made)) == (0, 3000)
    assert len(bank.effects()) == 3
    assert [sentence for check in refund.checks for sentence in check()] == []


def test_the_books_are_put_right_when_a_statement_is_withdrawn(scene, clock):
    bank, path = scene
    match = ("match", path, "--provider", "payments", "--apply")
    before = books()
    said = command(*match, "--status", "closed=failed", "--status", "gone=done")
    clock.settle(within=600)
    assert books() != before
    command("withdraw", said.partition("Applied as statement ")[2].partition(".")[0])
    assert books() == before == (6000, 1000)
    left = Case.objects.open().filter(reason="withdrawn").values_list("operation__key", "stage_name")
    assert sorted(left) == [("bounced", "notify"), ("bounced", "post")]
    command(*match, "--status", "closed=done", "--status", "gone=failed")
    clock.settle(within=600)
    assert_the_books_are_the_providers(bank)


@pytest.mark.long
def test_a_person_does_the_same_in_a_browser(browser, scene, clock, django_user_model):
    bank, path = scene
    page = browser.open(roles.give(django_user_model.objects.create_user("operator"), "operator"))

    def apply(closed, gone):
        page.goto("/ops/statements/")
        page.get_by_label("File", exact=True).set_input_files(path)
        page.get_by_label("Provider", exact=True).select_option("payments")
        page.get_by_role("button", name="Preview").click()
        page.get_by_role("link", name="Choose how to read it").click()
        page.get_by_label("“closed”").select_option(closed)
        page.get_by_label("“gone”").select_option(gone)
        page.get_by_role("button", name="Preview").click()
        browser.check(page)
        assert page.get_by_text("probably read wrongly").count() == (closed == "failed")
        page.get_by_role("button", name="Apply").click()
        page.get_by_text("Evidence added").wait_for()
        clock.settle(within=600)

    apply(closed="failed", gone="done")
    page.get_by_role("link", name="Withdraw…").click()
    page.get_by_text("What needs a person afterwards").wait_for()
    browser.check(page)
    page.get_by_label("What was wrong with it?").fill("The statuses were swapped.")
    page.get_by_role("button", name="Submit").click()
    page.get_by_text("Evidence withdrawn").wait_for()
    apply(closed="done", gone="failed")
    assert_the_books_are_the_providers(bank)
    page.goto(f"/ops/operations/{refund.get('bounced', 'acme').id}/")
    assert page.locator(".timeline .badge", has_text="Withdrawn").count() == 1
    page.goto("/ops/statements/")
    page.set_viewport_size(PHONE)
    browser.check(page)
