"""A statement's figures are those of what applying or withdrawing it does."""

import pytest

from reconcile.core import registry
from reconcile.models.cases import Case
from reconcile.models.statements import Statement
from tests.console.reading import text_at, text_of
from tests.statements.files import HEADER, as_csv
from tests.statements.test_daily import DAY, next_day, rows  # noqa: F401
from tests.statements.test_pages import upload, url
from tests.support import stage_of

# ruff: noqa: F811


class Desk:
    def __init__(self, client, shop):
        self.client, self.shop = client, shop

    def upload(self, *rows, **fields):
        upload(self.client, self.shop.file(*rows), **fields)
        return Statement.objects.latest("id")

    def apply(self, statement):
        self.client.post(url("-apply", statement), {"digest": statement.digest})
        return statement

    def withdraw(self, statement):
        self.client.post(url("-withdraw", statement), {"reason": "Wrong file."})

    def read(self, statement, page=""):
        return text_of(self.client.get(url(page, statement)))


@pytest.fixture
def desk(client, operator, shop):
    client.force_login(operator)
    return Desk(client, shop)


def test_a_withdrawal_counts_the_cases_that_it_opened(shop, desk):
    statement = desk.apply(desk.upload(shop.row(shop.refund("lost", "drop_reply"))))
    assert not Case.objects.open().exists()
    desk.withdraw(statement)
    assert Case.objects.open().count() == 1
    assert "Cases opened 1" in desk.read(statement)


def test_a_withdrawals_forecast_allows_for_a_later_statement(shop, desk):
    row = shop.row(shop.refund("lost", "drop_reply"))
    first = desk.apply(desk.upload(row))
    desk.apply(desk.upload(row, shop.row(provider_ref="re_8")))
    forecast = desk.read(first, "-withdraw")
    desk.withdraw(first)
    assert shop.stage("lost").state == "done"
    assert "from done back to unknown: at most 1" in forecast


def test_a_preview_does_not_promise_what_another_has_done(shop, desk):
    listed = [shop.row(shop.refund("lost", "drop_reply")), shop.row(provider_ref="re_9")]
    first = desk.upload(*listed)
    assert "upper limits" not in desk.read(first)
    desk.apply(desk.upload(*listed))
    page = desk.read(first)
    assert "Evidence added 0 Findings opened 0" in desk.read(desk.apply(first))
    assert "these are upper limits" in page


def test_a_fetched_statement_whose_only_row_differs_is_not_agreed(shop, rows, desk):
    rows.append(shop.row(shop.refund("a"), amount="11.00"))
    desk.apply(desk.upload(*rows))
    next_day(shop)
    fetched = Statement.objects.latest("id")
    assert "Differs 1" in desk.read(fetched) and Case.objects.open().exists()
    assert f"{fetched.name} Nothing to apply" in desk.read(fetched)


def test_a_file_that_misses_its_own_total_does_not_differ_from_our_records(shop, rows, desk):
    file = as_csv([HEADER.split(","), shop.row(shop.refund("a")), ["Total", "", "", "99.00", "EUR", ""]])
    registry.providers["refunds"].statement = lambda *_: file
    next_day(shop)
    assert "Both sides agree." in desk.read(Statement.objects.get())
    assert "does not add up" in text_at(desk.client, f"queue/{Case.objects.get().id}/")


def test_a_thousand_times_is_not_a_hundred(shop, desk):
    record = shop.operation.start("a", {"amount": 12_750, "currency": "KWD"})
    shop.clock.settle(within=60)
    page = desk.read(desk.upload(shop.row(stage_of(record), amount="12750.00", currency="KWD")))
    assert "KWD12,750.000" in page and "KWD12.750" in page
    assert "1,000 times ours" in page


def test_the_warning_counts_the_rows_as_the_totals_do(shop, desk, save):
    file = "provider_ref,type,amount,currency\nx1,refund,10.00,EUR\nx2,fee,1.00,EUR\nx3,fee,1.00,EUR\n"
    page = text_of(upload(desk.client, save(file)))
    assert "In the file 3" in page
    assert "Rows that match our stages: 0 of 3." in page
