"""The `OPERATIONS` setting. Without one, the environment variable of that name is read as JSON."""

import json
import os
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

DEFAULTS: dict[str, Any] = {
    "MAIL": {},
    "PAYMENTS": {},
    "WAREHOUSE": {},
    "CARDS": {},
    "CARRIER": {},
    "STRIPE": {},
    "STORAGE": {},
    "S3": {},
    "EXPORT_MAX_ROWS": 1_000_000,
    "EXPORT_RATE": "10/m",
    "LINK_LIFETIME": 7 * 86_400,
    "DOWNLOAD_RATE": "30/m",
    "CAMPAIGN_MAX_RECIPIENTS": 50_000,
    "CAMPAIGN_RATE": "10/m",
    "REFUND_RATE": "30/m",
}


def option(name: str) -> Any:
    stated = given()
    if not isinstance(stated, dict):
        raise ImproperlyConfigured(f"OPERATIONS must be a dict, not {type(stated).__name__}.")
    for key, value in stated.items():
        if key not in DEFAULTS:
            raise ImproperlyConfigured(f"OPERATIONS has no option {key!r}. It has {', '.join(DEFAULTS)}.")
        kind = type(DEFAULTS[key])
        if type(value) is not kind:
            raise ImproperlyConfigured(
                f'OPERATIONS["{key}"] must be {kind.__name__}, not {type(value).__name__}.'
            )
    return stated.get(name, DEFAULTS[name])


def given() -> Any:
    if (stated := getattr(settings, "OPERATIONS", None)) is not None:
        return stated
    try:
        return json.loads(os.environ.get("OPERATIONS") or "{}")
    except ValueError as error:
        raise ImproperlyConfigured(f"The environment variable OPERATIONS is not JSON: {error}.") from None
