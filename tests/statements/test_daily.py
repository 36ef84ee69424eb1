"""Each day's statement is fetched and matched with no person."""

from datetime import UTC, datetime

import pytest
from django.core.management import CommandError

from reconcile import Done, Operation
from reconcile.core import registry
from reconcile.engine.capacity import pauses
from reconcile.models import OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.proposals import closing, proposing
from reconcile.providers.stripe import Stripe
from reconcile.statements import daily, days, service
from reconcile.statements.finder import Scope
from tests.manual import examples
from tests.providers.stand_ins import serving
from tests.statements.files import HEADER, as_csv
from tests.statements.shop import command, open_cases

DAY = 86_400


@pytest.fixture
def rows(shop, configure):
    """What the provider lists. The clock is at noon."""
    configure(STATEMENTS={})
    listed = []

    def statement(_call, start, end):
        within = [row for row in listed if start <= datetime.fromisoformat(row[-1]) < end]
        return as_csv([HEADER.split(","), *within])

    registry.providers["refunds"].statement = statement
    shop.clock.sleep(DAY * 1.5 - shop.clock.time() % DAY)
    return listed


def next_day(shop):
    shop.clock.sleep(DAY)
    daily.start_due()
    shop.clock.settle(within=60)


def states():
    (account,) = days.recent(Statement.objects.all(), ["refunds"], every_tenant=True)
    return [day.state for day in account.days if day.state]


def test_a_day_that_agrees_is_recorded_once_and_disturbs_nobody(shop, rows):
    rows.append(shop.row(shop.refund("a")))
    daily.start_due()
    assert OperationRecord.objects.count() == 1
    for _ in range(2):
        next_day(shop)
    daily.start_due()
    found = Statement.objects.order_by("day").values_list("state", "summary__rows", "has_file")
    assert list(found) == [("agreed", 1, False), ("agreed", 0, False)]
    assert (Case.objects.count(), Proposal.objects.count(), states()) == (0, 0, ["reconciled"] * 2)


def test_differences_become_a_draft_and_the_day_differs_until_its_cases_are_closed(
    shop, rows, operator, client
):
    rows += [shop.row(shop.refund("lost", "drop_reply")), shop.row(provider_ref="re_outside")]
    shop.refund("unlisted")
    next_day(shop)
    assert (shop.stage("lost").state, states()) == ("unknown", ["differs"])
    assert Case.objects.get(reason="statement_waits").team == "payments"
    proposing.submit(operator, Proposal.objects.get(state="draft"))
    assert (shop.stage("lost").state, states()) == ("done", ["differs"])
    assert open_cases() == [("", "only_at_provider"), ("unlisted", "only_here")]
    client.force_login(operator)
    assert "Reconciled 0 · Differs 1 · No full statement 0" in client.get("/ops/statements/").text
    closing.close_cases(operator, Case.objects.open(), "Checked.")
    assert states() == ["reconciled"]


def test_a_day_with_no_statement_is_missing_until_one_is_uploaded(shop, rows, configure):
    configure(STATEMENTS={"FETCH_DAYS": 0})
    row = shop.row(shop.refund("a", "drop_reply"))
    path = shop.file(row, shop.row(hours=-13, status="failed"), shop.row(hours=13, status="failed"))
    for _ in range(2):
        next_day(shop)
    assert states() == ["missing"] * 2
    applied = shop.match(path, "--apply")["applied"]
    assert states() == ["reconciled", "missing"]
    command("withdraw", applied["statement"])
    assert states() == ["missing"] * 2


def test_a_provider_that_is_paused_or_live_outside_production_is_not_asked(shop, rows):
    shop.refund("a")
    pauses.pause("provider", "refunds")
    next_day(shop)
    pauses.resume("provider", "refunds")
    registry.providers["refunds"].live = True
    daily.start_due()
    with pytest.raises(CommandError, match="is live, and this is not production"):
        command("fetch", "--provider", "refunds", "--day", "2026-03-04")
    assert OperationRecord.objects.count() == 1


def test_a_file_that_cannot_be_read_gets_a_case(shop, rows):
    registry.providers["refunds"].statement = lambda *_: b"%PDF-1.7"
    shop.refund("a")
    next_day(shop)
    assert "could not be read" in Case.objects.get().summary and states() == ["missing"]


def test_the_manuals_example_is_tried_again_after_an_error(shop, rows, notice):
    class Bank:
        answers = [503, 200]

        def answer(self, path, query, headers, body):
            return self.answers.pop(0), HEADER

    with serving(Bank()) as api:
        declared = {"BANK_URL": api.url}
        exec(examples("statements.md", "python")[0], declared)
        pay = Operation("pay")
        pay.stage(lambda call: Done(), name="pay", provider=declared["bank"])
        pay.start("a")
        next_day(shop)
        fetching = OperationRecord.objects.get(name="reconcile.fetch_statement")
        assert "could not be fetched" in fetching.stages.get().last_error
        shop.clock.settle(within=3600)
    assert (api.answers, Statement.objects.count()) == ([], 1)


class Balance:
    """Stripe's list of balance transactions, two to a page."""

    def __init__(self):
        self.transactions, self.asked = [], []

    def add(self, at, category, amount, currency="usd", **source):
        about = {"created": int(at), "reporting_category": category, "amount": amount, "currency": currency}
        self.transactions.append({"id": f"txn_{len(self.transactions)}", "source": source or None, **about})

    def answer(self, path, query, headers, body):
        self.asked.append((path, query["expand[]"]))
        start, end = int(query["created[gte]"]), int(query["created[lt]"])
        found = [each for each in self.transactions if start <= each["created"] < end]
        after = (
            [each["id"] for each in found].index(query["starting_after"]) + 1
            if "starting_after" in query
            else 0
        )
        return 200, {"object": "list", "data": found[after : after + 2], "has_more": len(found) > after + 2}


def test_stripes_balance_is_compared_in_each_payments_own_currency(shop, rows):
    with serving(Balance()) as api:
        stripe, now = Stripe("stripe", api_key="sk_test_dummy", base_url=api.url), shop.clock.time()
        work = Operation("sale")
        money = {"provider": stripe, "amount": "amount", "currency": "currency"}
        work.stage(lambda call: Done(provider_ref=call.key), name="send", **money)
        made = [("ch_1", 4000, "EUR", 4000), ("re_1", 500, "JPY", 500), ("ch_2", 700, "ISK", 70_000)]
        for id, amount, currency, units in made:
            reference = work.run(id, {"amount": amount, "currency": currency}).stages.get().reference
            kind, settled = ("refund", -330) if id == "re_1" else ("charge", 4360)
            source = {"id": id, "object": kind, "metadata": {"reconcile_ref": reference}, "amount": units}
            api.add(now, kind, settled)
            api.transactions[-1]["source"] = source | {"currency": currency.lower()}
        api.add(now, "fee", -100)
        api.add(now, "payout", -5000, id="po_1", object="payout")
        api.add(now - DAY, "charge", 1)
        day = datetime.fromtimestamp(now, UTC).date()
        with pytest.raises(CommandError, match="is not complete until"):
            command("fetch", "--provider", "stripe", "--day", day)
        next_day(shop)
    statement = Statement.objects.get()
    assert (statement.state, statement.summary["verdicts"]) == ("agreed", {"agreed": 3, "bookkeeping": 2})
    assert api.asked == [("/v1/balance_transactions", "data.source")] * 3


def upload(operator, path):
    return service.receive(operator, path.name, [path.read_bytes()], Scope("refunds"))


@pytest.mark.parametrize("cells", [{"amount": "7.00"}, {"provider_ref": "re_other"}])
@pytest.mark.parametrize("is_dated", [True, False])
def test_a_day_differs_while_a_case_from_a_part_of_it_is_open(shop, rows, operator, cells, is_dated):
    rows.append(shop.row(shop.refund("a"), **cells))
    shop.apply(rows[0] if is_dated else [*rows[0][:-1], ""])
    next_day(shop)
    assert (Statement.objects.exclude(day=None).get().state, states()) == ("agreed", ["differs"])
    closing.close_cases(operator, Case.objects.open(), "Checked.")
    assert states() == ["reconciled"]


def test_a_preview_that_leaned_on_a_withdrawn_statement_counts_once_matched_again(shop, rows, operator):
    edges = [shop.row(hours=hours, status="failed") for hours in (-14, 14)]
    path = shop.file(shop.row(shop.refund("a"), amount="7.00"), *edges)
    shop.clock.sleep(DAY)
    applied = shop.match(path, "--apply")["applied"]
    again = upload(operator, path)
    command("withdraw", applied["statement"])
    assert states() == ["missing"]
    service.match_again(operator, again)
    assert states() == ["differs"]


def test_a_file_of_dates_alone_says_nothing_of_its_first_and_last_days(shop, rows, operator):
    for key in "abc":
        rows.append(shop.row(shop.refund(key)))
        rows[-1][-1] = rows[-1][-1][:10]
        shop.clock.sleep(DAY)
    upload(operator, shop.file(*rows))
    assert states() == ["missing", "reconciled", "missing"]


def test_a_day_differs_while_a_stage_that_was_sent_on_it_is_unknown(shop, rows, operator):
    start = datetime.fromtimestamp(shop.clock.time() // DAY * DAY, UTC)
    path = shop.file(shop.row(shop.refund("a")))
    shop.clock.sleep(11.5 * 3600)
    shop.refund("late", "drop_request")
    shop.clock.sleep(DAY / 2)
    service.receive(operator, "day", [path.read_bytes()], Scope("refunds"), start, start + daily.DAY)
    assert states() == ["differs"]


def test_a_day_differs_while_adopted_work_that_began_on_it_is_unknown(shop, rows, operator):
    start = datetime.fromtimestamp(shop.clock.time() // DAY * DAY, UTC)
    path = shop.file(shop.row(shop.refund("a")))
    shop.clock.sleep(DAY)
    given = shop.stage("a").operation.input
    shop.operation.adopt("old", given, {"notify": "old"}, started_at=start + daily.DAY / 2)
    service.receive(operator, "day", [path.read_bytes()], Scope("refunds"), start, start + daily.DAY)
    assert (shop.stage("old").state, states()) == ("unknown", ["differs"])


def test_a_stage_that_was_sent_across_midnight_is_expected_the_next_day(shop, rows):
    rows.append(shop.row(shop.refund("a")))
    shop.clock.sleep(DAY - shop.clock.time() % DAY - 60)
    stage = shop.refund("unlisted")
    stage.facts.sends[0].until += 120
    Stage.objects.filter(id=stage.id).update(known=stage.facts.dump())
    shop.clock.sleep(DAY / 2)
    next_day(shop)
    assert states() == ["reconciled", "differs"]


def test_a_person_chooses_the_unit_of_a_fetched_file_and_that_closes_its_case(shop, rows, operator):
    """The provider may really have paid 100 times too much, and nobody would see a note."""
    rows.append(shop.row(shop.refund("a"), amount="1000"))
    next_day(shop)
    assert (open_cases(), states()) == ([("", "statement_waits")], ["differs"])
    service.fix(operator, Statement.objects.get(), "too_large")
    assert (open_cases(), states()) == ([], ["reconciled"])
    assert not Proposal.objects.filter(state__in=Proposal.OPEN_STATES).exists()
    rows.append(shop.row(shop.refund("b"), amount="1000"))
    next_day(shop)
    assert (open_cases(), states()) == ([], ["reconciled"] * 2)


def test_fetching_a_day_again_leaves_one_draft_and_one_case(shop, rows, operator):
    rows.append(shop.row(shop.refund("a", "drop_reply")))
    next_day(shop)
    command("fetch", "--provider", "refunds", "--day", Statement.objects.get().day)
    proposing.submit(operator, Proposal.objects.get(state="draft"))
    assert (open_cases(), states()) == ([], ["reconciled"])


def test_any_error_of_the_providers_function_is_tried_again_after_half_an_hour(shop, rows):
    asked = []

    def statement(_call, start, _end):
        asked.append(start)
        yield HEADER
        raise KeyError("report_url")

    registry.providers["refunds"].statement = statement
    shop.refund("a")
    next_day(shop)
    shop.clock.settle(within=1200)
    assert len(asked) == 1
    with pytest.raises(CommandError, match="could not be fetched: KeyError"):
        command("fetch", "--provider", "refunds", "--day", (asked[0] + daily.DAY).date())
