import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.db.models import Sum
from django.utils import timezone

from operations.providers import mail
from operations.refund import checking
from operations.refund.models import LedgerEntry, Payment
from operations.refund.stages import payments, refund
from reconcile.models import Evidence, Stage
from tests.operations.refunds import asked, new_payment, totals
from tests.support import wait_for

CAPTURED = 10_000


@pytest.mark.parametrize("kind", ["looks_up", pytest.param("neither", marks=pytest.mark.long)])
def test_rev_2_fifty_racing_refunds_with_timeouts_and_kills_stay_within_the_payment(
    kind, connect, workers, settings
):
    # The provider ignores keys and knows no limit, so its ledger shows whatever we get wrong.
    bank = connect(payments, kind, deadline=6, read_timeout=3, lookup_lag=1, trip_after=None, concurrency=8)
    connect(mail, "both", deadline=6)
    bank.script("hang", times=3)
    bank.script("slow", every=5, seconds=3.5)
    bank.script("drop_reply", every=6)
    bank.script("drop_request", every=7)
    bank.script("reject", every=11)
    payment, since = new_payment(CAPTURED), timezone.now()
    amounts = random.Random(5).choices(range(100, 600), k=50)
    assert sum(amounts) > 1.5 * CAPTURED

    def ask(index):
        refund.start(f"r-{index}", asked(payment, amounts[index]), "acme")
        connection.close()

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(ask, range(50)))

    def at_provider():
        return sum(each["amount"] for each in bank.effects())

    def watched(condition):
        def check():
            refunded = at_provider()  # Read first: an effect's hold was taken before it, and never goes.
            held, settled = Payment.objects.values_list("held", "settled").get()
            assert refunded <= held + settled <= CAPTURED
            assert not LedgerEntry.objects.aggregate(total=Sum("amount"))["total"]
            assert list(checking.in_the_books(refund)) == []
            time.sleep(0.2)  # The check is costly, and must leave the workers some CPU.
            return condition()

        return wait_for(check, timeout=100)

    doomed = [workers.start(OPERATIONS=settings.OPERATIONS) for _ in range(2)]
    watched(lambda: bank.counts()["held"])
    for process in doomed:
        workers.signal(process, signal.SIGKILL)
    for process in doomed:
        workers.kill(process)
    bank.release()
    for _ in range(2):
        workers.in_thread()
    busy = Stage.objects.exclude(due_at=None, leased_until=None)
    if kind == "neither":  # What a person has is polled for as long as its case is open.
        busy = busy.exclude(concern="unknown")
    watched(lambda: not busy.exists())

    kinds = set(Evidence.objects.filter(stage__name="pay").values_list("kind", "reason"))
    assert "lapsed" in dict(kinds)
    assert ("unknown", "The request timed out.") in kinds
    assert Stage.objects.filter(name="hold", state="failed").exists()
    assert bank.counts()["duplicates"] == 0
    held, settled = totals(payment)
    by_state = dict(Stage.objects.filter(name="pay").values_list("state").annotate(Sum("amount")))
    assert (held, settled) == (by_state.get("unknown", 0), by_state["done"])
    assert CAPTURED / 2 < at_provider() <= held + settled
    if kind == "looks_up":
        assert (held, settled) == (0, at_provider())
        assert list(checking.at_the_provider(refund, payments, since)) == []
