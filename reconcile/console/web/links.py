"""Addresses inside the console, and the check on those that lead out of it."""

from typing import Any
from urllib.parse import urlencode

from django.urls import reverse


def url(name: str, /, *args: Any, **query: Any) -> str:
    path = reverse(f"reconcile:{name}", args=args)
    return f"{path}?{urlencode(query, safe=':,')}" if query else path


def outside(address: str) -> str:
    """A dashboard's or runbook's address, or "" if it is not one that is safe to link to."""
    return address if address.lower().startswith(("https://", "http://", "/")) else ""
