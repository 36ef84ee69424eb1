"""The outside services that these operations share. They speak the sandbox's API."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext_noop

from operations.conf import option
from reconcile import (
    Absent,
    Accepted,
    Call,
    Done,
    Outcome,
    Provider,
    Reason,
    ReconcileError,
    Rejected,
    Retry,
    Unknown,
)
from reconcile.providers.paging import read_list


class NotConfigured(ReconcileError):
    pass


class Service(Provider):
    """A provider whose arguments are `OPERATIONS[setting]`. With no `base_url` there, it calls nowhere."""

    def __init__(self, name: str, setting: str, own: Collection[str] = ()) -> None:
        """`own` names the keys of the setting that are not arguments."""
        self.setting = setting
        arguments: dict[str, Any] = {"dedupes_for": None, **option(setting)}
        arguments = {key: value for key, value in arguments.items() if key not in own}
        try:
            super().__init__(name, **arguments)
        except TypeError as error:
            raise ImproperlyConfigured(f'OPERATIONS["{setting}"]: {error}') from None

    def send(self, call: Call, kind: str, **fields: Any) -> Outcome:
        self._require_address()
        return outcome_of(call.http.post(f"/{kind}", json={**fields, "ref": call.reference}).json())

    def find(self, call: Call, kind: str) -> Outcome | list[Outcome]:
        self._require_address()
        listing = read_list(call.http, f"/{kind}?{urlencode({'ref': call.reference})}", kind)
        if listing.doubt:
            return Unknown(listing.doubt)
        if any(effect["ref"] != call.reference for effect in listing.rows):
            return Unknown(gettext_noop("The provider's answer does not bear our reference."))
        return [outcome_of(effect) for effect in listing.rows] or Absent()

    def classify(self, error: Exception) -> Outcome | None:
        reason = Reason(gettext_noop("Not sent: %(reason)s"), reason=error)
        return Retry(reason=reason) if isinstance(error, NotConfigured) else None

    def _require_address(self) -> None:
        if not self.base_url:
            raise NotConfigured(
                f'{self.name} has no address. Set "base_url" in OPERATIONS["{self.setting}"].'
            )


def outcome_of(effect: dict[str, Any]) -> Outcome:
    facts = {"provider_ref": effect["id"], "amount": effect.get("amount"), "currency": effect.get("currency")}
    if effect["status"] == "failed":
        return Rejected(gettext_noop("The provider reports that it failed."), **facts)
    if effect["delivered"]:
        return Done(**facts)
    if "at" in effect:
        facts["details"] = {"accepted_at": datetime.fromtimestamp(float(effect["at"]), UTC).isoformat()}
    return Accepted(**facts)


mail = Service("mail", "MAIL")
