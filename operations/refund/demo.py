"""Refunds for the demo. Each is really run, against a fault in the sandbox."""

from typing import Any

from operations.refund.models import Payment
from operations.refund.stages import refund

# Key, payment, captured, refund, currency, and the fault that its send meets.
REFUNDS = [
    ("R-101", "pi_demo_shoes", 12_000, 4_000, "EUR", ""),
    ("R-102", "pi_demo_shoes", 12_000, 5_000, "EUR", "drop_reply"),  # Made, though nobody was told.
    ("R-103", "pi_demo_tea", 4_800, 500, "JPY", "drop_request"),  # Not made, and nobody can tell.
    ("R-104", "pi_demo_lamp", 32_500, 12_750, "KWD", ""),
    ("R-105", "pi_demo_coat", 24_900, 24_900, "USD", "reject"),
    ("R-106", "pi_demo_desk", 41_000, 9_900, "GBP", ""),
    ("R-107", "pi_demo_lamp", 32_500, 30_000, "KWD", ""),  # More than is left.
]
FAILS_LATER = "R-106"


def seed(payments_account: Any, mail_account: Any, tenant: str) -> None:
    """The accounts are the sandbox's. Seeding again adds nothing."""
    for key, name, captured, amount, currency, fault in REFUNDS:
        if refund.get(key, tenant):
            continue
        email = f"{name.removeprefix('pi_demo_')}-buyer@example.com"
        details = {"tenant": tenant, "captured": captured, "currency": currency, "email": email}
        Payment.objects.get_or_create(provider_ref=name, defaults=details)
        if fault:
            payments_account.script(fault, match=name)
        asked = {"payment": name, "amount": amount, "currency": currency, "email": email}
        record = refund.run(key, asked, tenant, wait=0)
        if key == FAILS_LATER:  # The provider's statement will show it, and the ledger will reverse it.
            for effect in payments_account.effects(record.stages.get(name="pay").reference):
                payments_account.set_status(effect["id"], "failed")
