"""The operation's input, which is frozen when the export is asked for."""

import secrets
from typing import Any

from django.conf import settings
from django.urls import reverse

from operations.export.models import Export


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
