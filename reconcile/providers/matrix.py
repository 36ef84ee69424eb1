"""The manual's table of what each adapter can do: `python -m reconcile.providers.matrix`."""

from collections.abc import Callable
from typing import Any

from reconcile.core import registry
from reconcile.providers.json_api import JsonApi
from reconcile.providers.postmark import Postmark
from reconcile.providers.s3 import S3
from reconcile.providers.smtp import Smtp
from reconcile.providers.stripe import Stripe
from reconcile.providers.twilio import Twilio

_CONFIGURED = "as configured"


def _span(seconds: float) -> str:
    if seconds > 86_400:
        return f"{seconds / 86_400:g} days"
    return f"{seconds / 3600:g} h" if seconds >= 3600 else f"{seconds:g} s"


_COLUMNS: dict[str, Callable[[Any], str]] = {
    "Deduplicates": lambda provider: f"for {_span(provider.dedupes_for)}" if provider.dedupes_for else "no",
    "Lookup": lambda provider: provider.about.lookup,
    '"Not found" is proof': lambda provider: (
        "never"
        if provider.lookup_lag is None
        else f"after {_span(provider.lookup_lag)}" + ", but not of a 5xx" * provider.errors_stay_open
    ),
    "Overdue after": lambda provider: (
        _span(provider.settles_within) if provider.settles_within else "never open"
    ),
    "Webhooks": lambda provider: provider.about.webhook,
    "Request id": lambda provider: ", ".join(f"`{name}`" for name in provider.request_id_headers) or "none",
    "Live credentials": lambda provider: provider.about.live_key,
    "Dashboard link": lambda provider: "yes" if provider.dashboard_url("id") else "no",
    "Tested against": lambda provider: provider.about.tested_on,
}
_SET_BY_THE_USER = ("Deduplicates", '"Not found" is proof', "Overdue after", "Request id", "Dashboard link")


def matrix() -> str:
    """Each adapter is declared with its defaults and asked. Nothing is called."""
    with registry.scratch():
        registry.providers.clear()
        storage: dict[str, Any] = {"bucket": "b", "region": "r", "access_key": "a", "secret_key": "s"}
        adapters = {
            "Stripe": Stripe("stripe", api_key="sk_test_example"),
            "S3 on AWS": S3("aws", **storage),
            "S3 elsewhere": S3("s3", **storage, endpoint="https://s3.example.com"),
            "SMTP": Smtp("smtp", host="mail.example.com"),
            "Postmark": Postmark("postmark", server_token="t", server_id=1),
            "Twilio": Twilio("twilio", account_sid="AC1", auth_token="t"),
            "JSON API": JsonApi(
                "api", "https://example.com", send="/", fields={"status": ""}, dedupes_for=None
            ),
        }
    rows = [["Provider", *_COLUMNS], ["---"] * (len(_COLUMNS) + 1)]
    for name, adapter in adapters.items():
        cells = {title: read(adapter) for title, read in _COLUMNS.items()}
        if isinstance(adapter, JsonApi):
            cells.update(dict.fromkeys(_SET_BY_THE_USER, _CONFIGURED))
        elif isinstance(adapter, S3) and adapter.base_url:
            cells.update(dict.fromkeys(_SET_BY_THE_USER[:2], "if you declare it"))
        elif isinstance(adapter, S3):
            cells["Tested against"] = "not AWS itself"
        rows.append([name, *cells.values()])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(matrix())
