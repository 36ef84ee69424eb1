import pytest
from django.core.management import CommandError

from operations.campaign import sending
from operations.export import orders
from operations.export.models import Order
from operations.export.storage import store
from operations.providers import mail
from operations.refund.models import Payment
from reconcile.models.cases import Case
from tests.operations.shops import Shop, approve_redo, look_again, order, rows_of, stored

BUYER = "buyer-3@example.com"  # Of the one order in five that is refunded.
DAY = 86_400


@pytest.fixture
def shop(connect, clock):
    connect(mail)
    return Shop(size=5)


def test_an_erased_export_loses_every_file_that_it_had_and_no_other(shop, clock, configure, command):
    record = shop.ask("old")
    clock.settle()
    stored()[0].write_bytes(b"damaged")
    look_again(record)
    clock.settle(within=600)
    approve_redo(record.stages.filter(name="file"))
    clock.settle()
    old = stored("*")
    assert (len(old), Case.objects.open().count()) == (4, 0)
    clock.sleep(2 * DAY)
    shop.ask("new")
    clock.settle()

    configure(RETENTION={"ERASE_AFTER": DAY})
    assert "1 operations erased" in command("prune")
    assert (len(stored("*")), set(old) & set(stored("*"))) == (2, set())
    assert (shop.client.get(shop.link("old")).status_code, len(rows_of(shop.download("new")))) == (410, 5)
    assert "Expired" in shop.page()


def test_an_export_is_not_marked_as_erased_while_its_file_is_still_there(shop, clock, command, monkeypatch):
    def refuse(names):
        raise PermissionError("The disk is read-only")

    shop.ask()
    clock.settle()
    with monkeypatch.context() as patch, pytest.raises(CommandError, match=r"not be deleted.*read-only"):
        patch.setattr(store, "delete", refuse)
        command("erase", "--key", "E-1", "--yes")
    assert shop.download()
    command("erase", "--key", "E-1", "--yes")
    assert stored("*") == []


def test_a_staging_copy_leaves_productions_files_alone(shop, clock, configure, command):
    command("restore", "status")
    shop.ask()
    clock.settle()
    configure(ENVIRONMENT="staging")
    command("restore", "confirm", "--copy")
    assert "1 operations erased" in command("erase", "--key", "E-1", "--yes")
    assert len(stored("*")) == 2


def test_a_customer_goes_from_orders_files_payments_and_campaigns(shop, clock, command):
    def launch():
        sending.launch(shop.merchant, "spring", "Sale", "Soon.", [BUYER, "other@example.com"])

    other = Shop("globex", size=3)
    Payment.objects.create(provider_ref="pi_1", tenant="acme", email=BUYER, captured=1, currency="EUR")
    launch()
    shop.ask("all")
    unaffected = shop.ask("paid", status="paid")
    clock.settle()
    orders.save(shop.merchant, [order(3, amount=1)])
    erase = ["erase", "--value", BUYER.upper(), "--tenant", "acme"]
    assert "1 orders, and the 1 exports" in command(*erase)
    assert (len(stored()), Payment.objects.get().email) == (2, BUYER)

    shop.ask("open")
    with pytest.raises(CommandError, match=r"Left for a later run: the customer.*is open"):
        command(*erase, "--yes")
    clock.settle()
    assert BUYER.encode() in shop.download("open")
    command(*erase, "--yes")
    assert [BUYER.encode() in each.read_bytes() for each in stored()] == [False]
    assert [each.merchant for each in Order.objects.filter(customer=BUYER)] == [other.merchant]
    assert Payment.objects.get().email == ""

    look_again(unaffected)
    launch()
    clock.settle()
    assert not Case.objects.exists()
    assert sorted(
        each.get("to", "") for each in sending.operation.records().values_list("input", flat=True)
    ) == [
        "",
        "other@example.com",
    ]
