"""A real worker, real sockets and the provider's ledger."""

from itertools import pairwise

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reconcile.cases import wording
from reconcile.engine import due
from reconcile.engine.capacity import pauses
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models import AccountGate, Gate, Stage
from reconcile.models.cases import Case, Incident
from reconcile.worker.runner import Runner
from tests.accounts import shop
from tests.support import drain, wait_for


def done(tenant):
    return Stage.objects.filter(tenant=tenant, state="done").count()


def titles():
    return sorted(map(wording.incident_title, Incident.objects.filter(resolved_at=None)))


def test_three_troubled_accounts_hold_up_no_fourth_and_each_is_one_incident(bank, refusal, workers):
    special = {"moved": {"base_url": refusal}}
    payment = shop.declare(bank.url, special, trip_after=3, cooldown=0.1, attempts=50)
    bank.throttled["busy"] = 3000
    bank.expired.add("key-of-lapsed")
    for tenant in ("busy", "lapsed", "moved", "well"):  # The well one's work is last in the queue.
        shop.start(payment, tenant, 20)
    workers.in_thread()

    wait_for(lambda: done("well") == 20 and len(titles()) == 3, "three incidents")
    assert titles() == [
        "An account is throttled: bank, account busy",
        "An account's calls keep failing: bank, account moved",
        "The provider refused our credentials: bank, account lapsed",
    ]
    assert (len(bank.ledger), len(bank.paid("well"))) == (20, 20)
    assert not Gate.objects.exclude(opened_at=None, hold_until=0).exists()
    assert set(Stage.objects.exclude(tenant="well").values_list("state", flat=True)) <= {"ready", "sending"}
    assert sorted(Case.objects.values_list("tenant", flat=True)) == ["busy", "lapsed", "moved"]

    shop.tenants.update(lapsed={"key": "key-of-lapsed.renewed"}, moved={})
    wait_for(lambda: done("lapsed") + done("moved") == 40, "the mended accounts' work")
    wait_for(lambda: Case.objects.open().count() == 1, "their cases to close")
    assert (len(bank.paid("lapsed")), len(bank.paid("moved")), bank.twice()) == (20, 20, [])
    assert (bank.paid("busy"), Incident.objects.count()) == ([], 3)


def test_calls_that_hang_leave_threads_for_other_accounts(bank, silence, workers, configure):
    configure(THREADS=8)
    hanging = {name: {"base_url": silence.url} for name in ("dead", "gone")}
    payment = shop.declare(bank.url, hanging, read_timeout=600, deadline=600)
    for tenant in (*hanging, "well"):
        shop.start(payment, tenant, 12)
    workers.in_thread()
    try:
        wait_for(lambda: done("well") == 12, "the well account's work")
        assert 2 <= Stage.objects.filter(state="sending").count() <= 4
    finally:
        silence.close()


def test_each_account_has_the_whole_rate_and_tenants_that_share_one_share_it(bank, workers):
    payment = shop.declare(bank.url, {"twin": {"id": "one"}}, rate="2/h")
    for tenant in ("one", "twin", "other"):
        shop.start(payment, tenant, 3)
    workers.in_thread()
    wait_for(
        lambda: Stage.objects.filter(lane="held").count() == 7 and len(bank.ledger) == 2, "all to settle"
    )
    assert (len(bank.paid("one")), len(bank.paid("other"))) == (1, 1)


@pytest.mark.long
def test_a_backlog_drains_within_its_accounts_concurrency_in_both_lanes(bank, workers):
    payment, bank.latency = shop.declare(bank.url, concurrency=1, stages=("pay", "again")), 0.02
    shop.start(payment, "one", 5)
    shop.start(payment, "one", 5, "bulk", first=5)
    workers.in_thread()
    workers.in_thread("bulk", sweeps=False)
    wait_for(lambda: done("one") == 20, "the backlog")
    began = sorted(when for *_, when in bank.requests)
    assert min(later - earlier for earlier, later in pairwise(began)) >= bank.latency
    assert bank.twice() == []


def test_a_sweep_from_cron_waits_for_an_accounts_next_permit(bank, transactional_db):
    payment = shop.declare(bank.url, rate="5/s")
    shop.start(payment, "one", 4)
    Runner("interactive").run(lambda: False, until_idle=True)
    assert len(bank.paid("one")) == 4


def test_a_paused_account_waits_alone_and_goes_on_when_resumed(bank, transactional_db):
    payment = shop.declare(bank.url)
    pauses.pause("account", "bank/one")
    for tenant in ("one", "other"):
        shop.start(payment, tenant, 3)
    drain()
    assert (bank.asked("one"), done("other")) == ([], 3)
    pauses.resume("account", "bank/one")
    drain()
    assert len(bank.paid("one")) == done("one") == 3


def test_held_work_is_out_of_the_queue_and_costs_an_idle_worker_nothing(bank, transactional_db):
    payment = shop.declare(bank.url)

    def statements_of_an_idle_turn():
        drain()
        runner = Runner("interactive")
        with CaptureQueriesContext(connection) as queries:
            runner.run(lambda: False, until_idle=True)
        return {query["sql"][:40] for query in queries if "reconcile_stage" in query["sql"]}

    before = statements_of_an_idle_turn()
    for number in range(6):
        AccountGate.objects.create(key=f"bank/{number}", provider="bank", account=number, hold_until=2**33)
        shop.start(payment, number, 60)
    assert statements_of_an_idle_turn() == before and len(before) == 1
    assert set(Stage.objects.values_list("lane", flat=True)) == {"held"}
    queue = due.Queue("interactive", "bank", due.handlers_by_provider()["bank"])
    assert due.poll([queue], Pauses(())).due_in["bank"] > 3600
    assert bank.requests == []
