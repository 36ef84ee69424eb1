import pytest

from operations.export import orders
from operations.export.stages import export
from operations.providers import mail
from reconcile import LimitExceeded
from tests.operations.shops import Shop, order, rows_of
from tests.support import wait_for

LARGEST = 3000


def test_job_t5_under_traffic_the_largest_export_keeps_to_its_lane_and_one_over_is_refused(
    connect, set_options, workers, settings, monkeypatch
):
    monkeypatch.setattr("operations.export.requests.BULK_FROM_ROWS", 1000)
    account = connect(mail, deadline=60, read_timeout=60)
    set_options(EXPORT_MAX_ROWS=LARGEST)
    small, large = Shop("globex", size=3), Shop(size=0)
    orders.save(large.merchant, [order(n) for n in range(1, LARGEST + 1)])
    workers.start("--processes", "2", OPERATIONS=settings.OPERATIONS)

    traffic = [small.ask(f"E-{n}") for n in range(4)]
    largest = large.ask()
    orders.save(large.merchant, [order(LARGEST + 1)])
    with pytest.raises(LimitExceeded, match="EXPORT_MAX_ROWS"):
        large.ask("E-2")
    traffic += [small.ask(f"E-{n}") for n in range(4, 8)]
    wait_for(lambda: export.records().filter(status="done").count() == 9)

    assert (largest.lane, {each.lane for each in traffic}) == ("bulk", {"interactive"})
    assert (export.records().count(), len(account.effects()), len(rows_of(large.download()))) == (
        9,
        9,
        LARGEST,
    )
