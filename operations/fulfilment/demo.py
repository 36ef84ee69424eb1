"""Orders for the demo. Each is really run, against a fault in the sandbox."""

from collections import Counter
from typing import Any

from django.utils.translation import gettext_lazy as _

from operations.fulfilment.stages import fulfilment

NO_SUCH_ZIP = "ZZ-000"
# By key: its postcode, its parcels, its amount and its story.
ORDERS = {
    "O-1": (NO_SUCH_ZIP, [["lamp"]], 4_900, _("The carrier refuses its postcode")),
    "O-2": ("20095", [["piano"]], 189_000, _("The carrier will not take the parcel")),
    "O-3": ("80331", [["chair"], ["table", "cloth"]], 32_500, _("Two parcels, and no fault")),
}


def seed(cards_account: Any, carrier_account: Any, tenant: str) -> None:
    """The accounts are the sandbox's, whose faults last until it stops. Seeding again adds no order."""
    carrier_account.script("reject", match=NO_SUCH_ZIP, times=None)
    carrier_account.script("reject", match="piano", times=None)
    cards_account.script("drop_reply", match="abandoned")  # The first refund is made, and nobody is told.
    for key, (zip, parcels, amount, _story) in ORDERS.items():
        address = {"name": "Goods inwards", "street": "1 Sample Street", "zip": zip}
        order = {"amount": amount, "currency": "EUR", "email": "buyer@example.com", "parcels": parcels}
        fulfilment.start(key, {**order, "address": address}, tenant)


def at_the_providers(cards_account: Any, carrier_account: Any) -> list[dict[str, Any]]:
    """Each order, with what the providers' own ledgers hold of it."""
    counts: Counter[tuple[str, str]] = Counter()
    for effect in [*cards_account.effects(), *carrier_account.effects()]:
        key = effect["body"].get("order") or effect["body"].get("parcel", "").partition("/")[0]
        counts[key, effect["kind"]] += effect["status"] != "failed"
    return [
        {
            "record": record,
            "story": ORDERS[record.key][-1],
            **{kind: counts[record.key, kind] for kind in ("charges", "shipments", "refunds")},
        }
        for record in fulfilment.records().filter(key__in=ORDERS).order_by("key")
    ]
