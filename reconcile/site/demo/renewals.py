"""A plain django-q2 task, as a project might already have. It knows nothing of Reconcile."""

import httpx
from django.conf import settings


def charge(customer: str, card: str, amount: int) -> str:
    url = f"{settings.DEMO['sandbox']}/billing/charges"  # type: ignore[misc]
    charged = {"ref": f"renewal-{customer}", "card": card, "amount": amount, "currency": "EUR"}
    return httpx.post(url, json=charged, timeout=120, trust_env=False).raise_for_status().json()["id"]
