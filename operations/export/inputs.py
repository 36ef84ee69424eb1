"""The operation's input, which is frozen when the export is asked for."""

import secrets
from typing import Any

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from operations.export import orders
from operations.export.models import Export
from operations.merchants import Merchant


def new_link() -> str:
    return secrets.token_urlsafe(18)


def of(export: Export, version: int, to: str, base_url: str = "") -> dict[str, Any]:
    site = getattr(settings, "RECONCILE", {}).get("BASE_URL") or base_url
    return {
        "merchant": export.merchant.slug,
        "filters": export.filters,
        "input_version": version,
        "to": to,
        "link": export.link,
        "url": site.rstrip("/") + reverse("operations:download", args=[export.link]),
    }


def samples() -> list[dict[str, Any]]:
    """For drills: an export of a new merchant's own."""
    merchant = Merchant.objects.create(slug=f"sample-{secrets.token_hex(8)}", name="Sample")
    order = {"placed_at": timezone.now(), "status": "paid", "customer": "buyer@example.com"}
    orders.save(merchant, [{**order, "number": n, "amount": 1000, "currency": "EUR"} for n in range(1, 4)])
    export = Export.objects.create(merchant=merchant, key="sample", filters={}, link=new_link())
    return [of(export, merchant.orders_version, "merchant@example.com")]
