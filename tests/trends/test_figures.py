"""Each figure is held to the sandbox's own record of the requests that it got."""

import re
import threading
from datetime import timedelta
from html import unescape

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from reconcile import Done, Operation, Provider
from reconcile.cases import controls, triage
from reconcile.core.states import Source
from reconcile.db import clock, dialect
from reconcile.engine import evidence
from reconcile.feeds import Feed
from reconcile.models import Evidence, OperationRecord, Stage
from reconcile.models.cases import Case, Team
from reconcile.models.derived import Bookmark, Tally
from reconcile.proposals import closing
from reconcile.retention import erasure
from reconcile.search import index
from reconcile.trends import calls, counting, counts
from reconcile.trends.periods import DAY, HOUR, PERIODS, WEEK
from tests.accounts import shop
from tests.accounts.conftest import bank as tenants_bank  # noqa: F401
from tests.console.conftest import client_of, world  # noqa: F401
from tests.console.reading import text_at
from tests.search.conftest import found, index_all, reader
from tests.support import stage_of


def figures(provider, period=DAY, tenants=None):
    return calls.read(period, clock.now(), tenants, ["provider"]).sums[0][(provider,)]


def count_all():
    while counting.catch_up(clock.now()):
        pass


def quick_operation(account=""):
    operation = Operation(f"quick{account}")
    provider = Provider(f"post{account}", "http://127.0.0.1:9", dedupes_for=None, account=account)
    operation.stage(lambda call: Done(), name="send", provider=provider)
    return operation


@pytest.mark.both
def test_figures_agree_with_the_provider_before_and_after_counting_and_pruning(world, monkeypatch):  # noqa: F811
    monkeypatch.setattr(counting, "CHUNK", 2)
    world.receipt.start("fine", {}, "globex")
    world.settle()
    world.mailer.script("drop_reply")
    world.mailer.script("fail", on="lookup")
    lost = world.receipt.start("lost", {}, "acme")
    world.settle()
    evidence.take(evidence.Report(stage_of(lost).id, Done(), Source.WEBHOOK))
    world.exhausted(["refused"])
    payout = world.unknown_payout()
    evidence.take(evidence.Report(stage_of(payout).id, Done(), Source.PERSON, actor="operator"))

    def check():
        for period in PERIODS.values():
            mailer, bank = figures("mailer", period), figures("bank", period)
            assert (mailer.calls, mailer.errors, mailer.unknowns) == (len(world.mailer.requests()), 3, 1)
            assert mailer.timed == mailer.calls and 0 <= mailer.mean_ms <= mailer.slowest_ms
            assert (mailer.settled_alone, mailer.settled_with_help) == (1, 0)
            assert (bank.calls, bank.unknowns, bank.settled_alone, bank.settled_with_help) == (1, 1, 0, 1)
        assert (figures("mailer", tenants=["globex"]).calls, figures("bank", tenants=["globex"]).calls) == (
            1,
            0,
        )

    check()
    counting.catch_up(clock.now())
    check()
    assert erasure.purge(erasure.finished(), OperationRecord.objects.values_list("id", flat=True)) >= 3
    check()
    count_all()
    check()
    world.clock.sleep(2 * 3600)
    assert (figures("bank", HOUR).calls, figures("bank", DAY).calls) == (0, 1)
    world.clock.sleep(8 * 86_400)
    counting.forget_old()
    assert not Tally.objects.exists()


def test_a_late_reply_a_long_answer_and_a_send_that_never_began_add_no_call():
    at = [clock.as_datetime(seconds) for seconds in range(6)]
    history = [
        (at[0], "reply", "retry", 1, None, "Not sent: the work was no longer wanted.", "ready"),
        (at[1], "engine", "lapsed", 2, None, "", "unknown"),
        (at[2], "lookup", "unknown", 0, None, "The lookup failed: held back.", "unknown"),
        (at[3], "lookup", "rejected", 0, 40, "", "unknown"),
        (at[3], "lookup", "unknown", 0, 40, "", "unknown"),
        (at[4], "reply", "done", 2, 9000, "", "done"),
        (at[5], "webhook", "done", 0, None, "", "done"),
    ]
    added = counts.of_stage([counts.Heard(n, *row) for n, row in enumerate(history)])
    assert calls.total([each for _, each in added]) == counts.Counts(
        calls=2, errors=1, unknowns=1, timed=2, total_ms=9040, slowest_ms=9000, settled_alone=1
    )


@pytest.mark.postgres
def test_workers_that_count_at_once_count_each_call_once_even_if_it_commits_late(
    transactional_db, monkeypatch
):
    monkeypatch.setattr(counting, "CHUNK", 3)
    operation, begun, may_commit = quick_operation(), threading.Event(), threading.Event()
    first = operation.run("first")

    def in_thread(work):
        def run():
            try:
                work()
            finally:
                connection.close()

        thread = threading.Thread(target=run)
        thread.start()
        return thread

    @transaction.atomic
    def slow_transaction():
        operation.start("Straggler")
        row = Evidence.objects.get(stage__operation=first)
        row.id, row.attempt = None, 2
        row.save()
        begun.set()
        may_commit.wait(60)

    slow = in_thread(slow_transaction)
    assert begun.wait(60)
    for number in range(10):
        operation.run(f"k{number}")
    for thread in [in_thread(lambda: [(count_all(), index_all()) for _ in range(3)]) for _ in range(3)]:
        thread.join()
    count_all(), index_all()
    assert figures("post").calls == 11
    may_commit.set()
    slow.join()
    for _ in range(2):
        assert figures("post").calls == 12 and found("stragg") == [("Straggler", "key", "start")]
        count_all(), index_all()
    assert not index.OPERATIONS.unread(index.OPERATIONS.bookmark()).exists()
    assert (
        sum(Tally.objects.filter(seconds=WEEK.seconds, is_total=True).values_list("calls", flat=True)) == 12
    )


def test_a_gap_is_forgotten_only_once_the_transactions_that_could_fill_it_have_ended(db, monkeypatch):
    first, missing, last = (Team.objects.create(name=name).id for name in "abc")
    Team.objects.filter(id=missing).delete()
    feed, bookmark = Feed("teams", Team), Bookmark.objects.create(name="teams", position=first)
    for running, taken, is_open in [
        (range(5, 9), [last], True),
        *[(range(n, 12), [], n < 12) for n in (5, 11, 12)],
    ]:
        monkeypatch.setattr(type(dialect()), "running_transactions", lambda self, running=running: running)
        assert (feed.take(bookmark, 10), feed.with_gaps().exists()) == (taken, is_open)


def test_a_page_read_while_the_sweep_commits_counts_nothing_twice(db, monkeypatch):
    quick_operation().run("k")
    stored = calls._stored
    monkeypatch.setattr(calls, "_stored", lambda *arguments: (count_all(), stored(*arguments))[1])
    assert figures("post").calls == 1


@pytest.mark.parametrize("fault", ["rate_limit", "reject"])
def test_a_provider_that_turns_every_send_away_does_not_look_well(world, client_of, fault):  # noqa: F811
    world.bank.script(fault, times=None, **({"retry_after": "0"} if fault == "rate_limit" else {}))
    for key in "abc":
        world.payout.start(key, {"amount": 1, "currency": "USD"}, "acme")
    world.receipt.start("fine", {}, "acme")
    world.settle()
    sent, client = len(world.bank.requests()), client_of("read-only")
    page = text_at(client, "providers/")
    assert re.search(rf"bank Failing All {sent} calls since \S+ ended in an error or in doubt", page)
    assert f"Calls {sent} " in page and f"Errors {sent} 100% of calls" in page
    assert "mailer No recent errors" in page and "cards No recent calls" in page
    overview = text_at(client, "")
    assert "bank Failing" in overview and "in open cases None." in overview
    assert "bank No recent calls No calls in this period." in text_at(client_of("outsider"), "providers/")


def test_waiting_calls_say_why_they_wait(world, client_of):  # noqa: F811
    client, operator = client_of("read-only"), world.users["operator"]
    world.receipt.start("now", {}, "acme"), world.order.start("held", {}, "acme")
    world.receipt.start("later", {}, "globex", run_at=world.now() + timedelta(hours=5))
    controls.pause(operator, "operation", "order")
    page = text_at(client, "providers/")
    for said in ("1 Paused", "1 No live worker can take it", "1 Scheduled for later first due in 5 h"):
        assert said in page
    world.at_work()
    assert "1 Waiting for its turn" in text_at(client, "providers/")
    controls.pause(operator, "provider", "mailer")
    assert "2 Paused" in text_at(client, "providers/")
    theirs = text_at(client_of("outsider"), "providers/")
    assert "1 Scheduled for later" in theirs and "2 Paused" not in theirs


def test_the_accounts_in_most_trouble_are_charted_with_the_same_queries_however_many(world, client_of):  # noqa: F811
    operation, client = quick_operation("main"), client_of("read-only")

    def page_with(numbers):
        for number in numbers:
            operation.run(f"k{number}", {}, f"t{number}")
            Stage.objects.filter(tenant=f"t{number}").update(account=f"acct_{number:02}")
        with CaptureQueriesContext(connection) as queries:
            return text_at(client, "providers/calls/?provider=postmain"), len(queries)

    _, few = page_with([0])
    operation.start("waits", {}, "globex")
    page, many = page_with(range(1, 12))
    assert many <= few and "10 of 13 accounts" in page and page.index(" main No calls") < page.index("acct_")
    assert re.findall(r"acct_\d+", text_at(client, "providers/calls/?provider=postmain&account=CT_11")) == [
        "acct_11"
    ]
    assert "acct_" not in text_at(client_of("outsider"), "providers/calls/?provider=postmain")


@pytest.mark.both
def test_a_leads_figures_count_an_operation_once_and_outlast_pruning(world, client_of):  # noqa: F811
    report, payout, operator = world.half_done_report(), world.unknown_payout(), world.users["on-call"]
    assert Case.objects.filter(operation=report).count() > 1
    Case.objects.update(opened_at=world.now())
    world.clock.sleep(600)
    triage.acknowledge(operator, Case.objects.filter(operation=report))
    world.clock.sleep(3 * 3600)
    for stage in report.stages.all():
        evidence.take(evidence.Report(stage.id, Done(), Source.WEBHOOK))
    client = client_of("read-only")
    for _ in range(2):
        page = text_at(client, "trends/")
        assert "Opened 2 Closed 1" in page and "not acknowledged: 1." in page and "unknown now: 1." in page
        assert "Time to acknowledge 10 min median of 1" in page and "Time to settle 3 h median of 1" in page
        assert re.search(r"bank 1 ", page) and re.search(r"files 1 ", page)
        erasure.purge(erasure.finished(), [report.id])
    assert not report.stages.exists()
    closing.close_cases(operator, Case.objects.filter(operation=payout), "Not worth it.")
    assert "Opened 1 Closed 1" in text_at(client, "trends/?team=payments&period=day")
    assert "Opened 0 Closed 1" in text_at(client, "trends/?team=payments&period=hour")
    assert "Opened 0 Closed 0" in text_at(client_of("outsider"), "trends/")
    assert client.get("/ops/trends/?period=year").status_code == 400


def test_a_tenants_account_has_its_own_figures_and_says_why_its_work_waits(tenants_bank, clock):  # noqa: F811
    payment, client = shop.declare(tenants_bank.url), reader()
    tenants_bank.expired.add("key-of-lapsed")
    payment.start("k", tenant="fine"), shop.start(payment, "lapsed", 12)
    clock.settle(within=5)
    count_all()
    page = text_at(client, "providers/calls/?provider=bank")
    assert re.search(r"lapsed Calls (\d+) .*Errors \1 100% .* Held because its account .*fine Calls 1 ", page)
    assert "Calls by account" in text_at(client, "providers/")
    assert "lapsed" not in text_at(reader("fine"), "providers/calls/?provider=bank")


@pytest.mark.both
def test_a_case_opens_with_its_first_stage_and_closes_with_its_last(world, client_of):  # noqa: F811
    report, client = world.half_done_report(), client_of("read-only")
    first, *others = Case.objects.filter(operation=report).order_by("id")
    now, hour = world.now(), timedelta(hours=1)
    Case.objects.update(
        opened_at=now - 5 * hour, acknowledged_at=now - 4 * hour, resolution="done", closed_at=now
    )
    Case.objects.filter(id=first.id).update(closed_at=now - 2 * hour)
    joined = Case.objects.filter(id__in=[case.id for case in others])
    joined.update(opened_at=now - 3 * hour)

    page = text_at(client, "trends/?period=hour")
    assert "Opened 0 Closed 1" in page and "Time to settle 5 h median of 1" in page
    html = client.get("/ops/trends/?period=day").content.decode()
    bars = re.findall(r'<a href="([^"]+)" aria-label="\S+ (Opened|Closed) 1"', html)
    assert [name for _, name in bars] == ["Opened", "Closed"]
    assert all(report.key in client.get(unescape(link)).content.decode() for link, _ in bars)
    for bounds in (
        {"new_from": now - 4 * hour},
        {"closed_from": now - 3 * hour, "closed_before": now - hour},
    ):
        asked = {name: moment.isoformat() for name, moment in bounds.items()}
        assert report.key not in client.get("/ops/queue/", {"view": "all", **asked}).content.decode()

    # A stage that joins an acknowledged case was not acknowledged in no time.
    Case.objects.filter(id=first.id).update(closed_at=now)
    joined.update(opened_at=now)
    assert "Time to acknowledge – " in text_at(client, "trends/?period=hour")

    # Nobody was working on it between a closing and the next opening.
    Case.objects.filter(id=first.id).update(closed_at=now - 4 * hour)
    joined.update(opened_at=now - hour)
    assert "Time to settle 1 h median of 1" in text_at(client, "trends/?period=day")


@pytest.mark.sqlite
def test_a_limited_person_is_told_whose_figures_they_see(world, client_of):  # noqa: F811
    for path in ("trends/", "providers/"):
        assert "your tenants alone" in text_at(client_of("outsider"), path)
    assert "your tenants alone" not in text_at(client_of("read-only"), "trends/")


@pytest.mark.long
def test_only_the_bar_that_counts_a_reopened_case_lists_it(world, client_of):  # noqa: F811
    report, client = world.half_done_report(), client_of("read-only")
    first, now, hour = world.case_of(report), world.now(), timedelta(hours=1)
    closed = {"resolution": "done", "closed_at": now - 4 * hour}
    Case.objects.filter(id=first.id).update(opened_at=now - 5 * hour, **closed)
    other = world.unknown_payout()

    html = client.get("/ops/trends/?period=day").content.decode()
    links = re.findall(r'<a href="([^"]+)" aria-label="\S+ Opened 1"', html)
    pages = [client.get(unescape(link)).content.decode() for link in links]
    assert [(report.key in page, other.key in page) for page in pages] == [(True, False), (False, True)]
    assert f'name="case" value="{first.id}"' not in re.sub(r"\s+", " ", pages[0])


@pytest.mark.long
def test_a_case_that_opened_before_the_period_is_not_among_its_causes(world, client_of):  # noqa: F811
    first = world.case_of(world.half_done_report())
    Case.objects.filter(id=first.id).update(opened_at=world.now() - timedelta(hours=5))
    page = client_of("read-only").get("/ops/trends/?period=hour")
    assert page.context["causes"] == []
