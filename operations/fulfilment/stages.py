"""An order: reserve its goods, charge for them, send each parcel, and tell the buyer."""

from datetime import timedelta
from typing import Any

from django.utils.translation import gettext_noop

from operations.providers import Service, mail
from reconcile import Call, Operation, Outcome

warehouse = Service("shop.warehouse", "WAREHOUSE")
cards = Service("shop.cards", "CARDS")
carrier = Service("shop.carrier", "CARRIER")

_ADDRESS = {"name": "Goods inwards", "street": "1 Sample Street", "zip": "53111"}
_ORDER = {"amount": 4900, "currency": "EUR", "email": "buyer@example.com", "parcels": [["lamp"]]}


def _samples(**given: Any) -> list[dict[str, Any]]:
    """Drills pass over this example in a project that has not set it up."""
    return [{"address": _ADDRESS, **given}] if carrier.base_url else []


parcel = Operation(
    "shop.parcel", team="shipping", amendable=["address"], samples=lambda: _samples(goods=["lamp"])
)


@parcel.stage(provider=carrier, recipient="address.name", description=gettext_noop("Buy the label"))
def label(call: Call) -> Outcome:
    return carrier.send(call, "labels", parcel=call.key, address=call.input["address"])


@label.undo(description=gettext_noop("Void the label"))
def void_label(call: Call) -> Outcome:
    return carrier.send(call, "voids", parcel=call.key, label=call.results["label"].get("provider_ref"))


# It has no undo. Once the carrier has delivered it, neither its label nor the order's charge is undone.
@parcel.stage(
    provider=carrier,
    after=label,
    settles_within=timedelta(days=10),
    description=gettext_noop("Have the carrier deliver it"),
)
def ship(call: Call) -> Outcome:
    bought = call.results["label"].get("provider_ref")
    return carrier.send(call, "shipments", parcel=call.key, label=bought, goods=call.input["goods"])


fulfilment = Operation(
    "shop.fulfilment", team="shipping", masked=["email"], samples=lambda: _samples(**_ORDER)
)


@fulfilment.stage(provider=warehouse, description=gettext_noop("Reserve the goods"))
def reserve(call: Call) -> Outcome:
    return warehouse.send(call, "reservations", order=call.key, parcels=call.input["parcels"])


@reserve.undo(description=gettext_noop("Release the goods"))
def release(call: Call) -> Outcome:
    return warehouse.send(call, "releases", reservation=call.results["reserve"].get("provider_ref"))


@fulfilment.stage(
    provider=cards,
    after=reserve,
    amount="amount",
    currency="currency",
    description=gettext_noop("Charge the card"),
)
def charge(call: Call) -> Outcome:
    return cards.send(call, "charges", **_payment(call))


@charge.undo(description=gettext_noop("Refund the charge"))
def refund(call: Call) -> Outcome:
    charged = call.results["charge"].get("provider_ref")
    return cards.send(call, "refunds", charge=charged, reason="abandoned", **_payment(call))


def _payment(call: Call) -> dict[str, Any]:
    return {"order": call.key, "amount": call.input["amount"], "currency": call.input["currency"]}


@fulfilment.children(parcel, after=charge, limit=50, description=gettext_noop("Send each parcel"))
def parcels(call: Call) -> list[dict[str, Any]]:
    return [
        {"key": f"{call.key}/{number}", "input": {"address": call.input["address"], "goods": goods}}
        for number, goods in enumerate(call.input["parcels"], 1)
    ]


@fulfilment.stage(
    provider=mail,
    after=parcels,
    recipient="email",
    may_stay=True,
    description=gettext_noop("Email the notice"),
)
def notify(call: Call) -> Outcome:
    text = f"Order {call.key} has been delivered."
    return mail.send(call, "messages", to=call.input["email"], subject="Your order", text=text)


@label.lookup
def find_label(call: Call) -> Outcome | list[Outcome]:
    return carrier.find(call, "labels")


@void_label.lookup
def find_void(call: Call) -> Outcome | list[Outcome]:
    return carrier.find(call, "voids")


@ship.lookup
def find_shipment(call: Call) -> Outcome | list[Outcome]:
    return carrier.find(call, "shipments")


@reserve.lookup
def find_reservation(call: Call) -> Outcome | list[Outcome]:
    return warehouse.find(call, "reservations")


@release.lookup
def find_release(call: Call) -> Outcome | list[Outcome]:
    return warehouse.find(call, "releases")


@charge.lookup
def find_charge(call: Call) -> Outcome | list[Outcome]:
    return cards.find(call, "charges")


@refund.lookup
def find_refund(call: Call) -> Outcome | list[Outcome]:
    return cards.find(call, "refunds")


@notify.lookup
def find_notice(call: Call) -> Outcome | list[Outcome]:
    return mail.find(call, "messages")
