"""An audit entry's details in the viewer's language. Downloads give them as they are stored."""

from typing import Any

from django.template.defaultfilters import truncatechars
from django.utils.translation import gettext_lazy as _

from reconcile.cases import wording
from reconcile.console.wording.masking import printable

_NAMES = {
    "after": _("After"),
    "before": _("Before"),
    "count": _("Count"),
    "days": _("Days in a shift"),
    "digest": _("Digest"),
    "fields": _("Fields"),
    "first": _("First shift"),
    "from": _("From"),
    "into": _("Its open work goes to"),
    "move_cases": _("Move open cases at each change of shift"),
    "note": _("Note, by id"),
    "owner_pk": _("Owner"),
    "people": _("Users, by id"),
    "proposed": _("Action"),
    "reason": _("Reason"),
    "resolution": _("Closed as"),
    "risk": _("Risk"),
    "rows": _("Rows"),
    "scope": _("Scope"),
    "scopes": _("Scope"),
    "stage": _("Stage"),
    "stages": _("Stages"),
    "team": _("Team"),
    "tenants": _("Tenants"),
    "time_zone": _("Time zone"),
    "until": _("Until"),
}
_SCOPES = {
    "provider": _("Provider"),
    "account": _("Account"),
    "operation": _("Operation"),
    "batch": _("Batch"),
    "record": _("Operation"),
}
_LONGEST = {"digest": 9, "reason": 500}


def _value(action: str, name: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_value(action, name, each) for each in value) or "–"
    if isinstance(value, bool):
        return str(_("Yes") if value else _("No"))
    if name == "tenants" and value is None:
        return str(_("All"))
    if name in ("proposed", "resolution", "risk") or action == "set_roles":
        return wording.label(value)
    return str(_SCOPES.get(value, value)) if name == "scope" else printable(value)


def describe(action: str, details: dict[str, Any]) -> str:
    return " · ".join(
        f"{_NAMES.get(name, name)}: {truncatechars(_value(action, name, value), _LONGEST.get(name, 80))}"
        for name, value in details.items()
        if value != "" and (name, value) != ("stages", [])
    )
