"""Pages say truly what a statement, a declaration or an erased file covers."""

from datetime import UTC, timedelta

import pytest
from django.db import transaction

from operations.providers import mail
from reconcile import Accepted, Operation, Provider, ReconcileError, at_most_once
from reconcile.db import clock as engine_clock
from reconcile.models import Evidence, OperationRecord
from reconcile.models.cases import Case
from reconcile.models.statements import Statement
from reconcile.proposals import proposing
from reconcile.statements import daily
from reconcile.worker import inline
from tests.accounts import shop as tenants_shop
from tests.accounts.conftest import bank  # noqa: F401
from tests.console.reading import text_at
from tests.operations.conftest import connect, set_options  # noqa: F401
from tests.operations.shops import Shop as Merchant
from tests.operations.shops import stored
from tests.restores.conftest import command  # noqa: F401
from tests.statements.conftest import operator, person, save, shop  # noqa: F401
from tests.statements.test_true_pages import DAY, desk, rows  # noqa: F401

# ruff: noqa: F811


def moment(hours):
    return f"{engine_clock.now() + timedelta(hours=hours):%Y-%m-%dT%H:%M}"


def days_of(desk, account):
    page = desk.client.get("/ops/statements/").text
    return page.partition(f"<h3>{account}</h3>")[2].partition("</ol>")[0]


def test_a_day_after_the_file_was_matched_is_not_reconciled(shop, rows, desk):
    desk.upload(shop.row(shop.refund("a")), start=moment(-12), end=moment(120))
    shop.clock.sleep(2 * DAY)
    shop.refund("in no file")
    day = engine_clock.now().date()
    shop.clock.sleep(DAY)
    assert f"{day}: No full statement" in days_of(desk, "refunds")


def test_a_statement_of_every_tenant_is_a_full_one_for_each(shop, rows, desk):
    day, listed = engine_clock.now().date(), []
    for key in "ab":
        listed.append(shop.row(shop.refund(key, tenant="acme")))
        shop.clock.sleep(DAY)
    desk.upload(*listed, start=moment(-60), end=moment(-12))
    desk.upload(listed[1], tenant="acme", start=moment(-36), end=moment(-12))
    assert f"{day}: Reconciled" in days_of(desk, "refunds")
    assert f"{day}: Reconciled" in days_of(desk, "refunds / acme")


def test_a_statement_counts_what_it_took_over_from_a_withdrawn_one(shop, desk):
    listed = [shop.row(shop.refund("lost", "drop_reply")), shop.row(provider_ref="re_8")]
    first = desk.apply(desk.upload(*listed))
    second = desk.apply(desk.upload(*listed, shop.row(provider_ref="re_9")))
    desk.withdraw(first)
    assert Evidence.objects.filter(source="statement", token__endswith=f":{second.id}").count() == 1
    assert Case.objects.filter(details__statement=second.id).count() == 2
    assert "Evidence added 1 Findings opened 2" in desk.read(second)


def test_a_preview_promises_no_outcome_to_a_stage_that_has_settled_since(shop, desk, operator):
    stage = shop.refund("lost", "drop_reply")
    statement = desk.upload(shop.row(stage, status="failed"))
    proposing.propose(operator, stage, "record", {"outcome": "done"}, "Seen.")
    page = desk.read(statement)
    assert "Left out 1" in desk.read(desk.apply(statement))
    assert "A row is left out if a change to its stage" in page


def test_our_own_failed_refund_is_not_disowned(shop, desk):
    row = shop.row(shop.refund("lost", "drop_reply"), reference="", status="failed")
    assert "It failed, and no stage that was searched" in desk.read(desk.upload(row))


def test_the_upload_form_gives_the_period_that_is_used(shop, desk):
    first = shop.row(shop.refund("a"))
    shop.clock.sleep(1800)
    shop.refund("unlisted")
    shop.clock.sleep(5 * 3600)
    assert "Only here 0" in desk.read(desk.upload(first, shop.row(shop.refund("c"))))
    assert "except near either end." in text_at(desk.client, "statements/")


def test_a_shared_accounts_statement_is_not_of_all_tenants(bank, clock, client, operator):
    def statement(call, start, end):
        return f"id,status,created\npay-1,succeeded,{sent_at.isoformat()}\n"

    shared = {"one": {"id": "shared"}, "two": {"id": "shared"}}
    payment, sent_at = tenants_shop.declare(bank.url, shared, statement=statement), engine_clock.now()
    for tenant in ("one", "two", "three"):
        inline.run_due(payment.start("k", tenant=tenant).id)
    clock.sleep(2 * DAY)
    daily.fetch("bank", sent_at.astimezone(UTC).date(), account_id="shared")
    client.force_login(operator)
    assert "Account shared Read as" in text_at(client, f"statements/{Statement.objects.get().id}/")


def test_the_review_gives_the_time_that_accepted_work_is_looked_up_for(clock, client, operator):
    looks = []
    post = Provider("post", "http://127.0.0.1", dedupes_for=None, settles_within=timedelta(days=10))
    letter = Operation("letter")
    stage = letter.stage(lambda call: Accepted(provider_ref="a"), name="send", provider=post)
    stage.lookup(lambda call: looks.append(clock.time()) or Accepted(provider_ref="a"))
    began = letter.start("k").created_at.timestamp()
    clock.settle(within=2 * DAY)
    assert looks[-1] - began > DAY and not Case.objects.exists()
    client.force_login(operator)
    said = text_at(client, "review/").partition(" letter Version")[2].partition("Drills")[0]
    assert "Accepted work is given 10 d." in said


def test_the_review_does_not_queue_a_protected_function(transactional_db, client, operator):
    cards = Provider("cards", "http://127.0.0.1", dedupes_for=None)
    charge = at_most_once(key="order-{n}", provider=cards, name="charge")(lambda n: "ran in the caller")
    assert charge(1) == "ran in the caller"
    with pytest.raises(ReconcileError), transaction.atomic():
        charge(2)
    client.force_login(operator)
    said = text_at(client, "review/").partition(" charge Version")[2].partition("Drills")[0]
    assert "Committed when the function is called" in said and "It runs in its caller." in said


def test_an_erased_exports_file_is_not_said_to_be_in_storage(connect, clock, command, client, operator):
    connect(mail)
    record = Merchant().ask()
    clock.settle()
    command("erase", "--key", "E-1", "--yes")
    assert stored("*") == [] and OperationRecord.objects.get(id=record.id).erased_at
    client.force_login(operator)
    assert "is in storage" not in text_at(client, f"operations/{record.id}/")


def test_a_file_of_dates_that_ends_today_covers_yesterday(shop, rows, desk):
    listed = []
    for key in "abc":
        shop.clock.sleep(DAY)
        listed.append(shop.row(shop.refund(key), date=str(engine_clock.now().date())))
    yesterday = engine_clock.now().date() - timedelta(days=1)
    assert list(desk.upload(*listed).summary["days"]) == [str(yesterday)]
