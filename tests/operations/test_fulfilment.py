import pytest

from operations.fulfilment import stages
from operations.providers import mail
from reconcile.models.cases import Case
from tests.cases.conftest import fresh
from tests.manual import examples

DAY = 86_400


@pytest.mark.parametrize(
    ("end", "status", "refunds"),
    [pytest.param("delivered", "cancelled", 0, marks=pytest.mark.long), ("failed", "undone", 1)],
)
def test_an_order_abandoned_with_the_carrier_is_refunded_only_if_it_never_arrives(
    connect, clock, end, status, refunds
):
    _warehouse, cards, _mail = map(connect, (stages.warehouse, stages.cards, mail))
    carrier = connect(stages.carrier, lookup_after=[DAY])
    exec(*examples("fulfilment.md"), {})
    record = stages.fulfilment.run("O-7", stages.fulfilment.get("O-7", "acme").input, "acme", wait=0)
    stages.parcel.cancel("O-7/2", "acme")
    carrier.script("drop_reply", match="chair")
    carrier.configure(deliver_after=None)
    clock.settle(within=60)
    carrier.set_status(carrier.effects()[0]["id"], "delivered")
    clock.settle(within=3 * DAY)

    stages.fulfilment.abandon("O-7", "acme")
    clock.settle(within=2 * DAY)
    assert (fresh(record).status, len(cards.effects())) == ("pending", 1)
    (shipment,) = (effect for effect in carrier.effects() if effect["kind"] == "shipments")
    carrier.set_status(shipment["id"], end)
    carrier.configure(deliver_after=0)
    clock.settle(within=3 * DAY)
    assert (fresh(record).status, len(cards.effects()) - 1) == (status, refunds)
    assert list(Case.objects.open().values_list("reason", flat=True)) == ["not_undone"] * (1 - refunds)
