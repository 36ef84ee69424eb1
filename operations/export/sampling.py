"""What `reconcile drill` exports. Each sample has a new merchant of its own."""

import secrets
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model
from django.utils import timezone

from operations.conf import given, option
from operations.export import inputs, orders
from operations.export.models import Export
from operations.merchants import Merchant
from reconcile.testing import Limit

ADDRESS = "merchant@example.com"
MOST_ROWS = 5000  # Making a million orders would take minutes. benchmarks/export.py does that.


def samples() -> list[Any]:
    merchant, cap = _merchant_with(3), min(option("EXPORT_MAX_ROWS"), MOST_ROWS)
    export = Export.objects.create(merchant=merchant, key="sample", filters={}, link=inputs.new_link())
    return [
        inputs.of(export, merchant.orders_version, ADDRESS),
        Limit(f"with EXPORT_MAX_ROWS set to {cap:,}", partial(_ask, cap, cap), partial(_ask, cap + 1, cap)),
    ]


def _merchant_with(rows: int) -> Merchant:
    merchant = Merchant.objects.create(slug=f"sample-{secrets.token_hex(8)}", name="Sample")
    order = {"placed_at": timezone.now(), "status": "paid", "customer": "buyer@example.com"}
    order |= {"amount": 1000, "currency": "EUR"}
    orders.save(merchant, ({**order, "number": n + 1} for n in range(rows)))
    return merchant


def _ask(rows: int, cap: int) -> None:
    from django.test import override_settings

    from operations.export.requests import request_export  # It imports the stages, which import this.

    merchant, model = _merchant_with(rows), get_user_model()
    account = {model.USERNAME_FIELD: merchant.slug, "email": f"{merchant.slug}@example.com"}
    user = model._default_manager.create(**account)
    with override_settings(OPERATIONS={**given(), "EXPORT_MAX_ROWS": cap}):
        request_export(merchant, user, {}, key="sample")
